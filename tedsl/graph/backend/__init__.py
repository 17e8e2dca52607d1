"""From a straight-line graph to native code: access patterns, groups, memory, one program."""
