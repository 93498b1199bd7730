import re
import subprocess
import sys


def test_each_program_of_the_manual_runs(root, tmp_path):
    text = (root / "docs/python.md").read_text() + (root / "python/README.md").read_text()
    programs = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(programs) >= 4
    for program in programs:
        assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=300)


def test_the_example_draws_its_figure(root, tmp_path):
    example = root / "python/examples/figure.py"
    subprocess.run([sys.executable, example, "figure.svg"], cwd=tmp_path, check=True)
    assert (tmp_path / "figure.svg").read_text().count("<!-- DCQCN -->") == 1
