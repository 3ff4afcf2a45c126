import pytest

import ordain


@pytest.fixture(scope="session")
def check(tmp_path_factory):
    """`ordain.check` of a program's text, with more rules if `rules` gives their text."""
    folder = tmp_path_factory.mktemp("certificates")

    def checked(source, rules=None, **options):
        (folder / "program.py").write_text(source, encoding="utf-8")
        if rules:
            (folder / "extra.rules").write_text(rules)
            options["rules"] = folder / "extra.rules"
        return ordain.check(folder / "program.py", **options)

    return checked
