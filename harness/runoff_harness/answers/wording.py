"""The few words by which a reply is read: "answer", "not", "or" and "and", in common languages.

A language that is missing here is still read by its structure: a box, a colon, or the last line.
"""

import re
from typing import Final

# Chinese, Japanese and Korean put no space between a word and a letter or a number.
# Naming their own range, from U+2E80 on, would make each pattern four times as slow to compile.
WORD_CHARACTER: Final = r"(?:\w(?<=[\x00-\u2e7f\U00010000-\U0010ffff]))"
_START: Final = rf"(?<!{WORD_CHARACTER})"
_END: Final = rf"(?!{WORD_CHARACTER})"

OTHER_WORD_FOR_ANSWER: Final = (
    rf"(?i:{_START}(?:antwort|antwoord|réponse|respuesta|resposta|risposta|odpowiedź|ответ"
    rf"|відповідь|cevap|jawaban|jibu|đáp án|उत्तर|উত্তর|الإجابة|الجواب){_END}"
    r"|答案(?!解析)|答え|回答|正解|정답|คำตอบ|故选|答(?=:))"
)
_IS: Final = rf"(?i: (?:ist|lautet|est|es|é|è|is|adalah|là){_END}|是|为|為|は|은|คือ| ?[:=—】])"
# What comes just before a stated answer. The look-ahead passes over most of a reply quickly.
STATEMENT: Final = (
    r"(?![ -@]|(?<=[a-z])[a-z])(?:(?i:\banswer(?: to [^.:\n]{1,40}?)?"
    r"(?: (?:is|would be|should be|must be|will be)\b|[ *]*+[:=])"
    r"(?:[\s:,]++(?:therefore|thus|then|clearly|(?:most )?likely|probably))?)"
    rf"|{OTHER_WORD_FOR_ANSWER}{_IS})"
)

OR: Final = rf"(?i:{_START}(?:or|oder|ou|o|или){_END}|或者?|または|또는)"
AND: Final = rf"(?:{_START}(?:and|und|et|y|e|и){_END}|[&、和与及と])"
DENIAL: Final = re.compile(
    rf"{_START}(?:not?|non|none|nothing|neither|never|cannot|without|except|hardly|wrong|incorrect"
    rf"|false|nicht|keine?|falsch|pas|não|не|неверн?\w+|niet|nie|değil|bukan|không|नहीं|ليست?){_END}"
    r"|n['\N{RIGHT SINGLE QUOTATION MARK}]t|[不非错誤]|ない|ません|では[なあ]|아[니닙]",
    re.IGNORECASE,
)
RETRACTION: Final = re.compile(
    r"\b(?:wait|wrong|mistake|actually|incorrect|on reflection|correction|falsch)\b|等等|不对",
    re.IGNORECASE,
)
_SUPPOSING: Final = re.compile(
    r"(?:(?:\b(?:if|whether|suppose|assuming|why|nor)|(?:not|n't|might|may) (?:think|say))"
    r"(?: that)?(?: the)?(?: correct)?|\b(?:wrong|incorrect|second)) \Z",
    re.IGNORECASE,
)
# A model that was shown worked examples may go on to invent the next one.
NEXT_QUESTION: Final = re.compile(
    r"\n[#* ]*+(?:Question|Q|Problem|Human|User|Frage|Pregunta|问题|問題|질문) ?\d*[ *]*+[:\uff1a]"
)


def from_the_end(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern whose `match` finds the last occurrence of this one, as the group `last`."""
    return re.compile(rf"(?s:.*)(?P<last>{pattern})", re.MULTILINE | flags)


def is_supposed(text: str, start: int) -> bool:
    """Whether the statement that begins here is not the reply's own, as after "if"."""
    return bool(_SUPPOSING.search(text, max(start - 40, 0), start))
