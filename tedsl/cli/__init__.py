"""The `tedsl` command, and the suite that it runs."""
