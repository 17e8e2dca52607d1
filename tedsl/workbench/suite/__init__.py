"""The kernels by which tedsl is measured, and their race against NumPy."""

from tedsl.workbench.suite.rows import SUITE, Row, random_rows, select
from tedsl.workbench.suite.workloads import Workload
