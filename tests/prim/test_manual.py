import re
import runpy
from pathlib import Path

from tests.prim.samples import assert_same, integers


def test_the_examples(tmp_path, open_gpu, rng):
    page = (Path(__file__).parents[2] / "docs" / "primitives.md").read_text()
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    sort_each_tile = runpy.run_path(str(script))["sort_each_tile"]

    x = integers(rng, 1500)
    on_gpu = open_gpu("gfx942").to_device(x)
    sort_each_tile.launch(2, 256, (on_gpu, len(x)))
    x[:1024].sort()
    x[1024:].sort()
    assert_same(on_gpu, x)
