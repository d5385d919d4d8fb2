from dataclasses import dataclass

import pytest

from recloser import read_file


@dataclass
class Limits:
    most: int = 1


def test_a_misspelt_key_of_a_dataclass_is_named_with_its_line(tmp_path):
    file = tmp_path / "limits.yaml"
    file.write_text("\nmots: 3\n")
    with pytest.raises(ValueError, match=r"limits\.yaml:2: mots: unknown key `mots`; did you mean `most`"):
        read_file(file, Limits)
