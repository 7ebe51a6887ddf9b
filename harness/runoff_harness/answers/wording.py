"""The few words by which a reply is read: "answer", "not", "or" and "and", in common languages.

A language that is missing here is still read by its structure: a box, a colon, or the last line.
"""

import re
from typing import Final

# Chinese, Japanese and Korean put no space between a word and a letter or a number.
WORD_CHARACTER: Final = r"[^\W\u2e80-\uffef]"
_START: Final = rf"(?<!{WORD_CHARACTER})"
_END: Final = rf"(?!{WORD_CHARACTER})"

OTHER_WORD_FOR_ANSWER: Final = (
    rf"(?i:{_START}(?:antwort|antwoord|réponse|respuesta|resposta|risposta|odpowiedź|ответ"
    rf"|відповідь|cevap|jawaban|jibu|đáp án|उत्तर|উত্তর|الإجابة|الجواب){_END}"
    r"|答案(?!解析)|答え|回答|正解|정답|คำตอบ|故选|答(?=:))"
)
_IS: Final = rf"(?i: (?:ist|lautet|est|es|é|è|is|adalah|là){_END}|是|为|為|は|은|คือ| ?[:=—])"
# What comes just before a stated answer.
STATEMENT: Final = (
    r"(?:(?i:\banswer(?: to [^.:\n]{1,40}?)?"
    r"(?: (?:is|would be|should be|must be|will be)\b|[ *]*+[:=])"
    r"(?:[\s:,]++(?:therefore|thus|then|clearly|(?:most )?likely|probably))?)"
    rf"|{OTHER_WORD_FOR_ANSWER}{_IS})"
)

OR: Final = rf"(?i:{_START}(?:or|oder|ou|o|или){_END}|或者?|または|또는)"
AND: Final = rf"(?:{_START}(?:and|und|et|y|e|и){_END}|[&、和与と])"
DENIAL: Final = re.compile(
    rf"{_START}(?:not?|non|none|neither|never|cannot|wrong|incorrect|false|nicht|keine?|falsch|pas"
    rf"|não|не|niet|nie|değil){_END}|n['\N{{RIGHT SINGLE QUOTATION MARK}}]t"
    r"|[不非错誤]|ない|ません|아[니닙]",
    re.IGNORECASE,
)
RETRACTION: Final = re.compile(
    r"\b(?:wait|wrong|mistake|actually|incorrect|on reflection|correction)\b", re.IGNORECASE
)
# A model that was shown worked examples may go on to invent the next one.
NEXT_QUESTION: Final = re.compile(
    r"^[#* ]*+(?:Question|Q|Problem|Human|User|Frage|Pregunta|问题|問題|질문) ?\d*[ *]*+[:\uff1a]",
    re.MULTILINE,
)
