import pytest

from tedsl.codegen.llvm.maths import coefficients, derive


@pytest.mark.slow
def test_the_committed_coefficients_are_what_the_script_derives():
    derived = {}
    exec(derive.source(), derived)
    assert derived["TWO_OVER_PI"] == coefficients.TWO_OVER_PI
    for name in ("FLOAT32", "FLOAT64"):
        committed = getattr(coefficients, name)
        # Another BLAS may move the last digits of the terms that matter least.
        assert derived[name] == {
            key: pytest.approx(terms, rel=1e-6, abs=0) for key, terms in committed.items()
        }
