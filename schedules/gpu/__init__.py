"""Default schedules for a GPU: the candidates for each launch, and what they cost."""
