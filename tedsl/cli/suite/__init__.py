"""The kernels by which tedsl is measured, and their race against NumPy."""

from tedsl.cli.suite.rows import SUITE, Row, random_rows, select
from tedsl.cli.suite.workloads import Workload
