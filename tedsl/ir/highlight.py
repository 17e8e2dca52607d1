"""Printed code in colour."""


def highlighted(source: str) -> str:
    """Python source as HTML, for a notebook."""
    from pygments import formatters, highlight, lexers

    style = formatters.HtmlFormatter(noclasses=True, nobackground=True)
    return str(highlight(source, lexers.PythonLexer(), style))
