import io
import unicodedata

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.inputs import decoding, lazy
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import in_memory
from uqjax.storage.files import read_file

RANDOM = np.random.default_rng(0)
# Few colours, so that a palette holds them all.
COLOUR = RANDOM.choice(np.uint8([0, 85, 170, 255]), (6, 9, 3))
GREY = COLOUR[..., 0]


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def rotated(orientation, turn):
    (exif := Image.Exif())[0x0112] = orientation
    return encoded(Image.fromarray(np.rot90(COLOUR, turn)), exif=exif)


def write(root, names, value=lambda name: 0, size=(8, 8)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size, value(name)).save(root / name, "PNG")
    return root


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(Image.fromarray(COLOUR).convert("RGBA")), COLOUR),
        (encoded(Image.fromarray(COLOUR).quantize()), COLOUR),
        (encoded(Image.fromarray(COLOUR).quantize(), "GIF"), COLOUR),
        (encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF"), COLOUR),
        (encoded(Image.new("CMYK", (9, 6), (0, 255, 255, 0)), "JPEG"), [255, 0, 0]),
        (encoded(Image.fromarray(COLOUR), "WEBP", lossless=True), COLOUR),
        (rotated(6, 1), COLOUR),
        (rotated(3, 2), COLOUR),
        (encoded(Image.fromarray(GREY)), GREY[..., None]),
        (encoded(Image.fromarray(GREY).convert("LA")), GREY[..., None]),
        (encoded(Image.fromarray(GREY * np.uint16(257))), GREY[..., None]),
        (encoded(Image.fromarray(GREY * np.uint16(257)), "PPM"), GREY[..., None]),
        (encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"), GREY[..., None]),
        (encoded(Image.new("RGBA", (9, 6), (9, 9, 9, 0))), 255),
    ],
    ids=range(14),
)
def test_every_kind_of_image_gives_the_clean_pixels(data, expected):
    image = decoding.conform(decoding.decode(data, "name"), Layout((6, 9, 3)))
    np.testing.assert_array_equal(image, np.broadcast_to(expected, (6, 9, 3)))


def test_resizing_scales_the_short_side_and_cuts_out_the_centre():
    photo = RANDOM.integers(0, 256, (50, 81, 3), np.uint8)
    # floor(16 / 0.8) = 20 rows, and 20 * 81 // 50 = 32 columns.
    expected = np.asarray(Image.fromarray(photo).resize((32, 20), Image.BICUBIC))[2:18, 8:24]
    np.testing.assert_array_equal(decoding.conform(photo, Layout((16, 16, 3), crop=0.8)), expected)
    smooth = np.linspace(0, 1, 50, dtype=np.float32)[:, None, None] * np.ones((81, 3), np.float32)
    halved = decoding.conform(smooth, Layout((25, 25, 3)))
    np.testing.assert_allclose(halved[2:-2, 0, 0], (np.arange(2, 23) * 2 + 0.5) / 49, atol=1e-5)


def test_an_untidy_folder(tmp_path):
    shades = {"café": 10, "s2": 20, "s10": 30}
    decomposed = unicodedata.normalize("NFD", "café")
    names = [f"Train/{c}/{n}" for c in (decomposed, "s2", "s10") for n in ("a.PNG", "sub/ü b.Jpg")]
    names += ["test/café/a.png", "test/s10/a.png"]

    def shade(name):
        return shades[unicodedata.normalize("NFC", name.split("/")[1])]

    write(tmp_path, names, shade)
    write(tmp_path, ["Train/s2/wide.png"], shade, size=(30, 12))
    for stray in (".DS_Store", "Train/s2/Thumbs.db", "Train/s2/._a.PNG", "README.txt"):
        (tmp_path / stray).write_text("stray")
    write(tmp_path, ["Train/.ipynb_checkpoints/a.png", "__MACOSX/Train/s2/a.png"])
    (tmp_path / "Train/s2/loop").symlink_to(tmp_path)

    data = load_dataset(tmp_path)
    assert data.classes == ("café", "s2", "s10")
    assert data.layout.shape == (8, 8, 1)
    assert [sorted(s.targets) for s in (data.train, data.test)] == [[0, 0, 1, 1, 1, 2, 2], [0, 2]]
    for inputs, labels in (data.train, data.test):
        assert (10 * (labels + 1) == in_memory(inputs).T).all()


def test_a_folder_without_splits_gives_each_class_its_share(tmp_path):
    names = [f"{c}/{i}.png" for c, count in (("a", 10), ("b", 20), ("c", 1)) for i in range(count)]
    data = load_dataset(write(tmp_path, names, names.index))
    assert np.bincount(data.test.targets, minlength=3).tolist() == [2, 4, 0]
    rows = [in_memory(split.inputs)[:, 0, 0, 0] for split in (data.train, data.test)]
    assert sorted(np.concatenate(rows)) == list(range(31))
    assert [names[row][0] for row in rows[0]] == [data.classes[y] for y in data.train.targets]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["training_set/car", "training_set/van", "test_set/car"], ("car", "van")),
        (["car", "train"], ("car", "train")),
    ],
)
def test_split_folders_are_told_from_classes(tmp_path, folders, classes):
    names = [f"{folder}/{i}.png" for folder in folders for i in range(5)]
    assert load_dataset(write(tmp_path, names)).classes == classes


def test_choosing_classes_and_size(tmp_path):
    write(tmp_path, [f"s{i}/1.png" for i in range(1, 13)])
    reading = DataOptions(classes=":2,10:", test_fraction=0, image_size=(4, 6))
    data = load_dataset(tmp_path, reading=reading)
    assert data.classes == ("s1", "s2", "s11", "s12")
    assert (data.train.inputs.shape, data.test) == ((4, 4, 6, 1), None)


def test_unknown_files_in_a_class_are_reported(tmp_path):
    write(tmp_path, ["a/1.png", "b/1.png", "b/2.heic"])
    with pytest.warns(UserWarning, match="1 files .* b/2.heic"):
        load_dataset(tmp_path, reading=DataOptions(test_fraction=0))


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-30], lambda b: b"<html>"])
def test_a_damaged_image_is_named(tmp_path, damage):
    path = write(tmp_path, ["a/1.png", "b/1.png", "b/2.png"]) / "b/2.png"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"b/2\.png is damaged"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], "one folder per class"),
        (["a/1.png", "b/1.png", "loose.png"], "no class for loose.png"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "class 'c' .test/c/1.png"),
        ([], "no images in"),
    ],
)
def test_bad_layouts(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write(tmp_path, names))


def test_progress_counts_the_images_that_have_been_read(monkeypatch):
    counts = []
    monkeypatch.setattr(lazy, "_IMAGES_PER_UPDATE", 2)
    monkeypatch.setattr(lazy.Progress, "update", lambda _, done: counts.append(done))
    in_memory(lazy.LazyImages(np.zeros((5, 2, 2, 1), np.uint8), Layout((2, 2, 3))))
    assert counts == [2, 4, 5]


def test_an_image_that_a_bucket_lacks_is_named_with_the_cause():
    class Remote:
        fs, path = MemoryFileSystem(), "b/absent.png"

        def __str__(self):
            return "gs://b/absent.png"

    with pytest.raises(InputError, match=r"absent\.png cannot be read: FileNotFoundError"):
        read_file(Remote())


def test_limits(tmp_path, monkeypatch):
    data = load_dataset(
        write(tmp_path, ["a/1.png", "b/1.png"]), reading=DataOptions(test_fraction=0)
    )
    monkeypatch.setattr(decoding, "MAX_PIXELS", 63)
    with pytest.raises(InputError, match=r"1\.png has over .* megapixels"):
        in_memory(data.train.inputs)
    monkeypatch.setattr(lazy, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="smaller image_size"):
        in_memory(data.train.inputs)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("train/", "Training_Set/").replace("test/", "TEST/"),
        lambda name: name.replace(".png", ".PNG"),
        lambda name: name.replace(".png", ".bmp"),
        lambda name: name.replace(".png", ".tiff"),
        lambda name: name.replace("test/café", "test/Café"),
        lambda name: name.replace("é", "e\u0301"),
        lambda name: name.replace("/im", "/2024-01-31 holiday/im"),
        lambda name: name.replace("/im", "/a copy, of; im"),
    ],
)
def test_a_folder_as_people_name_it_gives_the_clean_folders_data(rename, tmp_path):
    loaded = []
    for root, change in ((tmp_path / "clean", str), (tmp_path / "other", rename)):
        for i in range(12):
            path = root / change(f"{['train', 'test'][i // 8]}/{['café', 'tea'][i % 2]}/im{i}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4), 20 * i).save(path)
            if change is rename:
                path.with_name(f"._{path.name}").write_bytes(b"macOS")
                path.with_name("Thumbs.db").write_bytes(b"Windows")
        loaded.append(load_dataset(root))
    assert (loaded[1].classes, len(loaded[1].test.targets)) == (("café", "tea"), 4)
    for clean, other in zip(*((*data.train, *data.test) for data in loaded), strict=True):
        np.testing.assert_array_equal(other[:], clean[:])
