"""An export loses none of the user's files, and a bundle holds the model and nothing else."""

import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import onnx_file, uniform

import fuzzer
from corpus.store import Store
from fuzzer.record.models import ModelFile
from fuzzer.reporting import archives
from fuzzer.reporting.replays import reproduction_text
from fuzzer.reporting.text import summary_text
from fuzzer.targets.model_files import own_file

KINDS = ("npz", "pytest", "junit", "bundle")


def search(model, **options):
    seeds = uniform(2, 8) - 2  # They fail as they are.
    return fuzzer.run(model, seeds=seeds, executions=20, threads=1, out="run", **options)


def in_pieces(path):
    """Its weights are in three files: an initializer's, a Constant's, and one inside a branch."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    graph = """(float[N, 8] x) => (float[N, 8] y) {
        c = Constant<value = float[1] {0}>()
        b = If(yes)<
            then_branch = t () => (float[8, 8] u) { u = Constant<value = float[1] {0}>() },
            else_branch = e () => (float[8, 8] v) { v = Identity(first) }>
        p = MatMul(x, first)  q = MatMul(p, c)  r = MatMul(q, b)  y = Log(r)
    }"""
    model = onnx.load(onnx_file(path, graph, first=np.eye(8, dtype="f"), yes=np.array(True)))
    constant, branch = (node.attribute[0] for node in model.graph.node[:2])
    for name, attribute in (("second", constant), ("third", branch.g.node[0].attribute[0])):
        attribute.t.CopyFrom(onnx.numpy_helper.from_array(np.eye(8, dtype="f"), name))
    pieces = {"all_tensors_to_one_file": False, "convert_attribute": True, "size_threshold": 100}
    onnx.save(model, path, save_as_external_data=True, **pieces)
    return path


def members(bundle, folder="files/0/"):
    with zipfile.ZipFile(bundle) as archive:
        return {name.removeprefix(folder) for name in archive.namelist() if folder in name}


@pytest.fixture
def log():
    return search(onnx_file("log.onnx", "(float[N, 8] x) => (float[N, 8] y) { y = Log(x) }"))


def test_an_export_replaces_only_an_earlier_one_of_its_kind(log):
    ours = {kind: Path(f"{kind}.out") for kind in KINDS}
    ours["npz"].touch()
    for _ in range(2):
        assert fuzzer.export("run", **ours) == len(np.load("npz.out")["x"]) == 2
    np.savez("seeds.npz", **np.load("npz.out"))
    Path("pom.xml").write_text("<project/>")
    Path("all.xml").write_text('<testsuites><testsuite name="modelfuzz"/><testsuite/></testsuites>')
    shutil.make_archive("photos", "zip", "run")
    theirs = ["seeds.npz", "pom.xml", "all.xml", "photos.zip", "log.onnx", *ours.values()]
    before = [Path(each).read_bytes() for each in theirs]
    for kind in KINDS:
        for path in {*theirs, "run"} - {ours[kind]}:
            with pytest.raises(fuzzer.InputError, match="did not write it"):
                fuzzer.export("run", **{kind: path})
    with pytest.raises(fuzzer.InputError, match="same file"):
        fuzzer.export("run", npz="new", junit="run/../new")
    assert [Path(each).read_bytes() for each in theirs] == before


def test_a_bundle_holds_every_external_weight_and_a_resume_sees_one_change():
    search(in_pieces("model/m.onnx"))
    fuzzer.export("run", bundle="b.zip")
    assert members("b.zip") == {"m.onnx", "first", "second", "third"}
    shutil.copytree("run", "format 1")
    with Store(Path("format 1"), write=True) as store:  # It may list only initializers.
        record = ModelFile.of(Path("model/m.onnx"), None, ["first"], store.directory)
        store.commit({"model": vars(record)})
    fuzzer.export("format 1", bundle="earlier.zip")
    assert members("earlier.zip") == members("b.zip")
    Path("model/third").write_bytes(bytes(256))
    with pytest.raises(fuzzer.InputError, match="has changed"):
        fuzzer.resume("run", executions=40)
    assert fuzzer.reproduce("b.zip").reproduced == 2


@pytest.mark.parametrize("twin", [None, "float16"])
def test_a_model_in_the_hugging_face_cache_runs_and_bundles(twin):
    repository = Path("hub/models--owner--name").resolve()
    model = in_pieces(repository / "snapshots/main/onnx/m.onnx")
    for folder in (repository / "blobs", Path("hub/blobs/ab")):
        folder.mkdir(parents=True)
    for number, file in enumerate(sorted(model.parent.iterdir())):
        file.rename(repository / f"blobs/{number}")
        file.symlink_to(f"../../../blobs/{number}")
    (repository / "blobs/0").rename("hub/blobs/ab/shared")
    (repository / "blobs/0").symlink_to("../../blobs/ab/shared")
    search(model, precision=twin)
    fuzzer.export("run", bundle="b.zip")
    shutil.rmtree("hub")
    assert fuzzer.reproduce("b.zip").reproduced == 2


def test_no_link_is_followed_out_of_the_models_folder():
    model = in_pieces("model/m.onnx")
    search(model)
    Path("model/second").rename("secret")
    Path("model/second").symlink_to("../secret")
    for attempt in (lambda: fuzzer.export("run", bundle="b.zip"), lambda: fuzzer.inspect(model)):
        with pytest.raises(fuzzer.InputError, match=r"link to .*secret, outside its folder"):
            attempt()
    assert not Path("b.zip").exists()


@pytest.mark.parametrize(
    ("model", "name", "link", "target"),
    [
        ("model/m.onnx", "data/secret", "model/data", "outside"),
        ("model/m.onnx", "../outside/secret", "model/unused", "outside"),
        ("model", "assets/words", "model/assets/words", "outside/secret"),
        ("models--a/snapshots/1/m.onnx", "w", "models--a/snapshots/1/w", "outside/secret"),
    ],
)
def test_other_ways_out_of_a_folder(model, name, link, target):
    for folder in ("outside", "model/assets", "models--a/snapshots/1"):
        Path(folder).mkdir(parents=True)
    Path("outside/secret").touch()
    Path("models--a/blobs").symlink_to("../outside")
    Path(link).symlink_to(Path(target).resolve())
    with pytest.raises(fuzzer.InputError, match="outside its folder"):
        own_file(Path(model), name)


def test_a_link_to_a_model_brings_the_weights_beside_it():
    in_pieces("v3/m.onnx")
    Path("latest").mkdir()
    for file in Path("v3").resolve().iterdir():
        Path("latest", file.name).symlink_to(file)
    search("latest/m.onnx")
    fuzzer.export("run", bundle="b.zip")
    assert len(members("b.zip")) == 4


def test_only_packages_are_required(log):
    environment = {"onnxruntime": "1.30.0+cpu\n--index-url x", "gpu": "A100", "tf32": "off"}
    with Store(Path("run"), write=True) as store:
        store.commit({"environment": store.meta()["environment"] | environment})
    fuzzer.export("run", bundle="b.zip")
    lines = zipfile.Path("b.zip", "requirements.txt").read_text().splitlines()
    assert [line for line in lines if line[0] != "#"] == ["onnxruntime==1.30.0"]


def test_a_bundle_that_grows_too_much_is_refused_and_never_written(log, monkeypatch):
    monkeypatch.setattr(archives, "_ALWAYS_UNPACKED", 100_000)
    fuzzer.export("run", bundle="b.zip")
    with zipfile.ZipFile("b.zip", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(5_000_000))
    with pytest.raises(fuzzer.InputError, match=r"b\.zip would unpack to 5 MB"):
        fuzzer.status("b.zip")
    Path("run/zeros").write_bytes(bytes(5_000_000))
    assert fuzzer.status(archives.pack(Path("run"), Path("whole.zip"))).seeds.broken == 2


@pytest.mark.filterwarnings("ignore:invalid value")
def test_nothing_about_a_bundle_names_its_temporary_folder(monkeypatch):
    Path("own.py").write_text("import numpy\n\ndef model(x):\n    return numpy.log(x)\n")
    search("own.py:model")
    fuzzer.export("run", bundle="b.zip")
    Path("unpacking").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("unpacking").resolve()))
    fuzzer.export("b.zip", junit="j.xml", pytest="test_it.py")
    with pytest.raises(
        fuzzer.InputError, match=r"in b\.zip names b\.zip/files/0/own\.py"
    ) as refusal:
        fuzzer.reproduce("b.zip")
    with pytest.warns(UserWarning, match="Duplicate"), zipfile.ZipFile("b.zip", "a") as archive:
        archive.writestr("files/0/own.py", "def model(x):\n    return x\n")
    status = summary_text(fuzzer.status("b.zip"))
    assert "fuzz reproduce b.zip" in status and "b.zip/files/0/own.py has changed" in status
    texts = [status, str(refusal.value), reproduction_text(fuzzer.reproduce("b.zip", trust=True))]
    texts += [Path(each).read_text() for each in ("j.xml", "test_it.py", fuzzer.report("b.zip"))]
    assert not any("unpacking" in text for text in texts) and not any(Path("unpacking").iterdir())
