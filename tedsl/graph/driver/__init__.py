"""From a module to an executable: the passes, the backend and the cache, in order."""
