import pytest

from uqjax.errors import InputError
from uqjax.faces.landmarks import read_landmarks

HEADER = "NAME_ID,P1X,P1Y,P2X,P2Y,P3X,P3Y\n"


def read(tmp_path, text, *names):
    (path := tmp_path / "landmarks.csv").write_text(text)
    return read_landmarks(path, names).tolist()


def test_names_with_and_without_extension(tmp_path):
    text = HEADER + '"n2/0001_01",1.5,2,3,4,5,6\ns1\\1.pgm,7,8,9,10,11,12\nunused,0,0,0,0,0,0\n'
    expected = [[[7, 8], [9, 10], [11, 12]], [[1.5, 2], [3, 4], [5, 6]]]
    assert read(tmp_path, text, "s1/1.pgm", "n2/0001_01.jpg") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "b,1,2,3,4,5,6", "no landmarks for a.png"),
        (HEADER + "a,1,2,3,?,5,6", "row 2"),
        (HEADER + "a,1,2,3,4,5,6\na,1,2,3,4,5,7", "Rows 2, 3"),
        ("NAME_ID,X,Y,W,H\na,1,2,3,4", "3 or more points"),
        ("NAME_ID,x1,x2,x3,y1,y2,y3\na,1,2,3,4,5,6", "in turn"),
    ],
)
def test_bad_file(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, "a.png")
