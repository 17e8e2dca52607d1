"""From a schedule to a kernel."""

from tedsl.driver.pipeline import (
    Callee,
    build,
    build_with,
    compile_callee,
    compile_program,
    compile_schedule,
    lower,
    program_of,
    stored_in_place,
    target_of,
)

__all__ = ["build", "lower"]
