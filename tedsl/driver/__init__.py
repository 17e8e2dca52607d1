"""From a schedule to a kernel."""

from tedsl.driver.cpu import Callee, stored_in_place, target_of
from tedsl.driver.pipeline import (
    build,
    build_with,
    compile_callee,
    compile_program,
    compile_schedule,
    lower,
)
from tedsl.driver.recipes import program_of

__all__ = ["build", "lower"]
