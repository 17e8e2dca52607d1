"""From a schedule to a kernel."""

from tedsl.driver.pipeline import build, build_with, compile_program, lower, program_of, target_of

__all__ = ["build", "lower"]
