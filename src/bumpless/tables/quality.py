"""Marks of quality: which columns hold them, which marks mean good, and whose values they judge."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bumpless.arrays import Flags
from bumpless.errors import BumplessError, listed
from bumpless.plant.limits import meaning
from bumpless.tables.table import Column, Table

QUALITY_NAME = re.compile(
    r"(?P<of>.*?)[\W_]*(data.?|opc.?|is.?)?"
    r"((?P<denies>invalid|questionable|bad|stale|(?P<alarm>fault|error))"
    r"|(?P<affirms>quality|qualit..?t?|qual|g.e?te|[cq]u?alidade?|kwaliteit|validity|valid|good|ok|reliability"
    r"|integrity|health)"
    r"|(?P<status>status|sts)|(?<!trend.)flags?|(?<![a-z])qc?)"
    r"(.?(code|flags?|detail))?([ _.:(]+(\d+|(?P<of_after>.+?)))?[)\]]?",
    re.IGNORECASE,
)
# The numbers are OPC's and WinCC's, and the braces Niagara's and BACnet's.
GOOD_WORD = re.compile(r"good.*|gut|bon(ne)?|bu[eo]n[oa]|boa|goed", re.IGNORECASE)
GOOD_CODE = r"128|19[2-9]|2[01]\d|0x(80|[cd].)|\{ok\}.*|\{ \}|\{[ft],f,[ft],f\}"
GOOD = re.compile(rf"{GOOD_WORD.pattern}|\{{?ok\}}?|valid|reliable|g|{GOOD_CODE}", re.IGNORECASE)
BAD = re.compile(
    r"(bad|uncertain|questionable|invalid|unreliable|suspect|comm|err|fail|fault|s(ch)?lecht|mauvais|cattiv).*"
    r"|mal[oa]|\{.*\}|[bu]|\d+",
    re.IGNORECASE,
)
STILL_A_READING = re.compile(r"(?!.*(fault|down|stale|bad))(normal|.*alarm.*|.*overrid.*)", re.IGNORECASE)
TRUTH = {"yes": 1.0, "wahr": 1.0, "vrai": 1.0, "no": 0.0, "falsch": 0.0, "faux": 0.0, "0x00000000": 0.0}
MOST_MARKS = 16

GoodMarks = dict[str, list[str]]  # by column


def may_be_marks(column: Column) -> bool:
    """By its name alone, as `Quality`, or by its cells alone."""
    return judged_name(column) == "" or _says_good(column)


def is_named_like_marks(column: Column) -> bool:
    """A `fan_status` and a heater's `Q1` are not."""
    name = QUALITY_NAME.fullmatch(column.name)
    return bool(name and (name["affirms"] or re.search("(?i)flag|qc", column.name)))


def has_few_marks(column: Column) -> bool:
    return not column.has_fractions and 1 < len(column.distinct()[0]) + (not column.written.all()) <= MOST_MARKS


def _says_good(column: Column) -> bool:
    if re.fullmatch(r"(?i)q\d+", column.name) and not column.words:  # OPC's code for good, or else it is a heater
        return bool(np.mean(column.numbers == 192) > 0.5)
    words = column.texts.distinct
    return any(map(GOOD_WORD.fullmatch, words)) and all(GOOD.fullmatch(each) or BAD.fullmatch(each) for each in words)


def judged_name(column: Column) -> str | None:
    """For `temp_quality` it is `temp`, and for `Quality` empty."""
    return match["of"] or match["of_after"] or "" if (match := QUALITY_NAME.fullmatch(column.name)) else None


def judged_by_name(table: Table, column: Column) -> list[Column]:
    """`temp`, or else `temp.value`."""
    stem = re.fullmatch(r"(.+)[ _.:]\w+", column.name)
    if not (name := judged_name(column) or (stem and _says_good(column) and stem[1])):
        return []
    is_its_value = re.compile(rf"{re.escape(name)}\W?_?(val(ue)?|pv)", re.IGNORECASE).fullmatch
    return table.find_all(name) or [each for each in table.columns if is_its_value(each.label)]


def find_quality(table: Table, columns: Sequence[Column], has_one_value: bool) -> GoodMarks:
    """As `read_marks`, but marks that are unclear are refused."""
    found, unclear = read_marks(table, columns, has_one_value)
    if unclear and not (has_one_value and any(found.values())):  # a historian may say the same in several codes
        label, marks = unclear[0].name, unclear[0].distinct()[0]
        raise BumplessError(
            f"{table.path}: which of the marks in {label!r} mean good? They are: {listed(marks)}. "
            f"Say so with --good {shlex.quote(f'{label}=MARK')} (`logs.quality`)."
            + " If it is no mark of quality, give --ignore, or say what it is: --action, --disturbance, --active-when."
            * (not has_one_value)
        )
    return found


def read_marks(table: Table, columns: Sequence[Column], has_one_value: bool) -> tuple[GoodMarks, list[Column]]:
    """Those of the columns that mark values good or bad, and those that seem to, in marks that are not known.

    A `fan_status` or an `air_quality` is a signal, so the marks must be known, or the layout must leave no doubt.
    """
    judges = [each for each in columns if may_be_marks(each) or judged_by_name(table, each)]
    judges = [each for each in judges if has_one_value or not judged_name(each) or judged_by_name(table, each)]
    measured = [c for c in table.columns if c not in judges and not c.is_time and np.isfinite(c.numbers).any()]
    each_has_one = len(measured) > 1 and (
        all(any(each in judged_by_name(table, judge) for judge in judges) for each in measured)
        or any(sum(judge.stem == each.stem for each in judges) == len(measured) for judge in judges)
    )

    found: GoodMarks = {}
    unclear = []
    for column in judges:
        name, (marks, index) = QUALITY_NAME.fullmatch(column.name), column.distinct()
        is_vague = not name or name["status"] or name["alarm"]
        is_sure = has_one_value or each_has_one or (not is_vague and bool(judged_name(column)))
        is_graded = bool(name and name["affirms"]) and "0" in marks
        is_graded |= not is_vague and 1 < len(marks) < 5 and all(len(each) == 1 for each in marks)  # `Q`, of 0 and 1
        if len(marks) > MOST_MARKS and not (is_sure and any(map(GOOD.fullmatch, marks))):
            continue
        counts = np.bincount(index + 1, minlength=len(marks) + 1)
        good = _good_marks(column, marks, ["", *marks][counts.argmax()], is_sure)
        if good is not None:  # where no mark says that all is well, the lack of one does
            is_said = any(each in marks and not re.search("(?i)alarm|overrid", each) for each in good)
            found[column.name] = sorted({*good, *[""] * (not is_said), *found.get(column.name, ())})
        elif (is_sure or is_graded) and all(len(each) < 40 and not re.search(r"\d\.\d", each) for each in marks):
            unclear.append(column)
    return found, unclear


def _good_marks(column: Column, marks: Sequence[str], commonest: str, is_sure: bool) -> list[str] | None:
    """None where that is not clear."""
    name = QUALITY_NAME.fullmatch(column.name)
    means = {TRUTH.get(mark.casefold(), meaning(mark)): mark for mark in marks}
    affirms, denies = bool(name and name["affirms"]), bool(name and name["denies"] and (is_sure or not name["alarm"]))
    good = [each for each in marks if GOOD.fullmatch(each) or (is_sure and STILL_A_READING.fullmatch(each))]
    are_known = all(each in good or BAD.fullmatch(each) for each in marks)
    if good and (is_sure or affirms or judged_name(column) or are_known):
        return good
    if denies and set(means) <= {0, 1}:
        return [means.get(0, "0")]
    # Under `Quality`, some systems write 0 for good and 1 for bad.
    is_reversible = commonest == "0" and not re.search("(?i)valid|good|ok", column.name)
    if affirms and not is_reversible and ((1 in means and is_sure) or set(means) <= {0, 1}):
        return [means.get(1, "1")]
    if not commonest and (is_sure or (name and column.text_example)):  # only the bad are marked
        return []
    if is_sure and 1 in means and means[1].isalpha():
        return [means[1]]
    if len(marks) == 1 and (is_sure or affirms):
        return [each for each in marks if each.isdigit() or not BAD.fullmatch(each)]
    codes = [each for each in means if (isinstance(each, float) and not 0 <= each <= 255) or str(each)[:2] == "0x"]
    return [means[0]] if 0 in means and 0 < len(codes) == len(marks) - 1 and (is_sure or name) else None


def bad_cells(judge: Column, good: Sequence[str]) -> Flags:
    marks, index = judge.distinct()
    return np.asarray(np.array([*(meaning(mark) not in map(meaning, good) for mark in marks), False])[index])


def with_bad_marked(
    table: Table, signals: Sequence[Column], quality: Mapping[str, list[str]], notes: list[str]
) -> list[Column]:
    """Marks judge the signal that they are named after. Else one judges the row, and several a signal each."""
    judges = {column: good for name, good in quality.items() for column in table.find_all(name)}
    marked = {each: each for each in signals if each not in judges}
    nameless = [each for each in table.columns if each in judges and not judged_by_name(table, each)]
    filled = [each for each in marked if each.written.any()]
    for judge, good in judges.items():
        judged = judged_by_name(table, judge) or list(marked)
        alike = [each for each in nameless if each.stem == judge.stem]
        if judge in alike and len(alike) > 1:
            on_the_left = [each for each in table.columns[: table.columns.index(judge)] if each in marked][-1:]
            judged = [filled[alike.index(judge)]] if len(alike) == len(filled) else on_the_left
        bad, has_no_mark = bad_cells(judge, good), ~judge.written
        for each in filter(marked.__contains__, judged):
            if (unmarked := has_no_mark & each.written).any():
                options = shlex.join(word for mark in (*good, "") for word in ("--good", f"{judge.name}={mark}"))
                fate = "used" if "" in good else f"set aside. To use them, give {options}"
                notes.append(f"Values with no mark in {judge.name!r} are {fate} (`logs.quality`).")
            marked[each] = marked_bad(marked[each], bad if "" in good else bad | unmarked)
    return list(marked.values())


def marked_bad(value: Column, bad: Flags) -> Column:
    if not bad.any():
        return value
    distinct = [*value.texts.distinct, "Bad quality"]
    words = replace(value.texts, distinct=distinct, index=np.where(bad, len(distinct) - 1, value.texts.index))
    return replace(value, numbers=np.where(bad, np.nan, value.numbers), words=words)
