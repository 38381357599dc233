"""The code blocks of release 1.0.0's manual, word for word. Never edit them."""

import re

from helpers import ROOT

MANUAL = ROOT / "tests" / "fixtures" / "release-1.0" / "manual"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (MANUAL / page).read_text("utf-8"), re.DOTALL)
