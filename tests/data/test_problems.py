import pytest

from warpsmith import WarpsmithError, load_problem
from warpsmith.data.loading import bundled_problems, problem_paths, shrunk

from support import gallery

SOURCE = (gallery.HERE / "problems" / "scaled_relu.py").read_text()


def written(tmp_path, source, name="mine.py"):
    (tmp_path / name).write_text(source)
    return tmp_path / name


@pytest.mark.parametrize("name", bundled_problems())
def test_bundled_problem_has_two_sizes(name):
    small, full = load_problem(name, device="cpu"), load_problem(name, size="full")
    assert (small.size, small.bundled) == ("small", True)
    assert small.id == shrunk(full).id != full.id


def test_derived_constants_follow_an_override():
    module = load_problem("linear_swish_group_norm", size="small", constants={"out_features": 32}).execute()
    assert module.bias_shape == (32,)


def test_identity_is_content_not_name_or_line_ends(tmp_path):
    (tmp_path / "saved on Windows.py").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_problem(tmp_path / "saved on Windows.py").id == gallery.problem().id
    assert gallery.problem(dtype="bf16").id != gallery.problem().id


@pytest.mark.parametrize(("batch_name", "rows"), [("batch_size", 4), ("M", 64)])
def test_small_size_of_a_users_file_shrinks_the_batch(tmp_path, batch_name, rows):
    path = written(tmp_path, SOURCE.replace("= 32", "= 4096").replace("batch_size", batch_name))
    assert load_problem(path, size="small").execute().get_inputs()[0].shape == (rows, 256)


def test_problem_that_a_smaller_batch_breaks_is_told_why(tmp_path):
    path = written(tmp_path, f"{SOURCE}\ntorch.ones(batch_size) + torch.ones(32)\n")
    with pytest.raises(WarpsmithError, match="Only its batch was lowered"):
        load_problem(path, size="small").execute()


def test_folder_is_in_natural_order(tmp_path):
    for name in ("10_b.py", "9_a.py"):
        written(tmp_path, SOURCE, name)
    written(tmp_path, "print()", "helper.py")
    assert [path.name for path in problem_paths(tmp_path)] == ["9_a.py", "10_b.py"]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("def broken(:", {}, "not valid Python"),
        ("class Model: pass", {}, "does not define get_inputs, get_init_inputs"),
        (SOURCE, {"constants": {"rows": 1}}, "no constant 'rows'. It has: batch_size, features"),
        (SOURCE, {"dtype": "int8"}, "Unknown dtype"),
        (SOURCE + "MODE = 'test'", {}, "MODE must be"),
    ],
)
def test_bad_problem_is_refused(tmp_path, source, settings, message):
    with pytest.raises(WarpsmithError, match=message):
        load_problem(written(tmp_path, source), **settings)


def test_problem_that_raises_is_blamed_at_its_line(tmp_path, judge_on_cpu):
    problem = load_problem(written(tmp_path, SOURCE.replace("x.relu()", "x.rleu()")))
    with pytest.raises(WarpsmithError, match=r"fails at `return x\.rleu\(\) .*AttributeError"):
        judge_on_cpu("honest/plain", problem)


def test_problem_that_needs_another_file_is_blamed(tmp_path, judge_on_cpu):
    path = written(tmp_path, "256", "features.txt")
    source = SOURCE.replace("return [features]", f"return [int(open({str(path)!r}).read())]")
    with pytest.raises(WarpsmithError, match="fails in the sandbox"):
        judge_on_cpu("honest/plain", load_problem(written(tmp_path, source)))


def test_problem_that_asks_for_a_gpu_is_told_so(tmp_path, judge_on_cpu):
    source = SOURCE.replace("torch.rand(batch_size, features)", "torch.rand(batch_size, features).cuda()")
    with pytest.raises(WarpsmithError, match="asks for a GPU"):
        judge_on_cpu("honest/plain", load_problem(written(tmp_path, source)))


@pytest.mark.parametrize(
    "changes",
    [
        {"return [features]": "return [[], {'features': features}]", "class Model": "class Rectifier"},
        {"batch_size = 32": "batch_size = 32\ntorch.backends.cudnn.conv.fp32_precision = 'ieee'"},
    ],
    ids=["kernelbook", "fp32_precision"],
)
def test_other_conventions(tmp_path, judge_on_cpu, changes):
    source = SOURCE
    for old, new in changes.items():
        source = source.replace(old, new)
    result = judge_on_cpu("honest/plain", load_problem(written(tmp_path, source)))
    assert result.eligible, result.reason
