"""`benchmarks/figures.py`, which regenerates the measured tables of the docs."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
figures = runpy.run_path(str(ROOT / "benchmarks" / "figures.py"))


def format_marked_table(command, table="old"):
    return f"<!-- figures: {command} -->\n\n{table}\n\n<!-- end of figures -->\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "echo.py").write_text("import sys; print('|', *sys.argv[1:], '|')")
    (tmp_path / "benchmarks" / "broken.py").write_text("print('| half'); raise SystemExit(1)")
    return tmp_path


def test_table_is_replaced_by_script_output(root):
    page, readme = root / figures["BENCHMARKS_PAGE"], root / "README.md"
    commands = ["broken.py", r"echo.py '\1'", "echo.py DATA/G1"]
    page.write_text("prose\n".join(map(format_marked_table, commands)))
    readme.write_text(format_marked_table(commands[2]))

    with pytest.raises(SystemExit, match=r"broken\.py"):
        figures["main"](["broken", "echo"], root)
    assert page.read_text() == "prose\n".join(
        map(format_marked_table, commands, ["old", r"| \1 |", "old"], strict=True)
    )

    figures["main"](["echo.py DATA", "--data", "/public"], root)
    tables = ["old", r"| \1 |", "| /public/G1 |"]
    assert page.read_text() == "prose\n".join(
        map(format_marked_table, commands, tables, strict=True)
    )
    assert readme.read_text() == format_marked_table(commands[2], tables[2])


def test_markers_are_closed_and_reference_existing_scripts():
    text = (ROOT / figures["BENCHMARKS_PAGE"]).read_text()
    commands = figures["TABLE_PATTERN"].findall(text)
    assert len(commands) == text.count("<!-- figures") == text.count("<!-- end of figures")
    assert all((ROOT / "benchmarks" / command.split()[0]).exists() for command in commands)


def test_measured_tables_are_on_benchmarks_page():
    pages = [page for page in ROOT.glob("docs/*.md") if "<!-- figures" in page.read_text()]
    assert pages == [ROOT / figures["BENCHMARKS_PAGE"]]
    for table in figures["TABLE_PATTERN"].finditer((ROOT / "README.md").read_text()):
        assert table[0] in pages[0].read_text()
