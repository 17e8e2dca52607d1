"""Finding cliffs: equal programs whose spellings run at very different speeds."""
