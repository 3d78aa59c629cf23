"""The move parser, for typed input and for a language model's replies. Text with two readings is rejected."""

import re
import unicodedata

from farkle_env._utils import FarkleError
from farkle_env.core.dice import ROLL_INDEX
from farkle_env.core.state import Move, State
from farkle_env.core.tables import BEST_KEEP_COLUMN, get_tables

_MAX_CHARACTERS = 1_000
"""Only this many final characters are parsed, which bounds the time of the regular expressions."""
_MISSING_MESSAGE = 'the move is missing. Write "keep", the faces as digits, and "roll" or "bank".'

_MARKUP = r"""\\(?:boxed|text)|</?\w+>|[*_`"{}$]|\([^()]*\b(?:points?|dice)\)"""
_SEPARATOR = r"[ ,;.+&()\[\]-]"
_KEYWORDS = rf"(?:{_SEPARATOR}|(?:keep|k|and|all|a|bank|b|roll|r)(?![a-z]))*+"
# A numbered move, typed input that ends the text, a keep within prose, or a final "I bank".
_MENTION = re.compile(
    rf"""
    (?:\b(?:move|option|choice)(?:[ ]number)?[ ]?\#? | \# | ^[ ]*(?=[0-9]+[.):][ ]+(?:keep|bank|roll)\b))
        (?P<number>[0-9]++)(?![a-z]|[ ,]*[0-9])[.):]?
    | (?:^ | (?<=[.!?][ ]) | \b(?:answer|move|choice|action|decision)(?::|[ ]is:?) | \bi[ ](?:choose|pick|play)[ ])
        (?=.*\w)(?P<typed>{_KEYWORDS}(?:[0-9](?:{_SEPARATOR}|and)*+)*+{_KEYWORDS})!*\Z
    | \b(?:keep(?:ing)?|set(?:ting)?[ ]aside)
        (?P<faces>(?:(?:[ ,:+&()\[\]-]|and|the|an?)*+[0-9]++(?![a-z]|'s|[ ](?:points|dice)))++)
        (?:(?:\W|and|then|now|will|i'll|i)*+(?P<verb>bank|(?:re-?)?roll))?
    | \b(?:i|i'll|i[ ]will|let's)[ ](?P<bank>bank)(?=\W*\Z)
    """,
    re.MULTILINE | re.VERBOSE,
)
_NEGATION = r"(?:\b(?:not|never|than|instead of|avoid|unlike|over)|n't)\b(?: \w+){0,3} ?\Z"
_CONDITION = r"\b(?:if|later|next turn)\b[^.!?\n]*\Z"
_ADJACENT = r"[^\w.!?\n]*(?:(?:or|and)[^\w.!?\n]*)?"
_ALTERNATIVE = r"\A\W*or\b|\A ?/|\bmove \#?[0-9]|\bkeep (?:all|both|the|one|two|three|four|five|six)\b"
"""After the last mention, this is the start of another move, which `_MENTION` could not read."""
_LIST_ITEM = r"\W*(?:move )?[0-9]+\W+keep"


def parse_move(state: State, text: str, numbered: bool) -> Move:
    """Implement `State.parse_move`."""
    text = _normalize_text(text)
    mentions = list(_MENTION.finditer(text))
    # A final "bank" or "roll" completes the mention before it, unless that has the opposite verb.
    if len(mentions) > 1 and not re.search("[0-9]|all", mentions[-1][0]):
        verb = mentions[-2]["verb"]
        if not verb or (verb == "bank") == ("bank" in mentions[-1][0]):
            mentions.pop()
    if not mentions or (mentions[-1]["number"] and not numbered):
        raise FarkleError(_MISSING_MESSAGE)

    mention = mentions.pop()
    move, suffix = _resolve_mention(state, mention, numbered), text[mention.end() :]
    while mentions and re.fullmatch(_ADJACENT, text[mentions[-1].end() : mention.start()]):
        mention = mentions.pop()
        if (other_move := _resolve_mention(state, mention, numbered)) != move:
            raise FarkleError(f'the move is ambiguous: the text gives both "{other_move}" and "{move}".')
    if re.search(f"{_NEGATION}|{_CONDITION}", text[: mention.start()]):
        raise FarkleError(f'the move is ambiguous: "{move}" is negated or conditional. End with the chosen move.')
    is_list = sum(bool(re.match(_LIST_ITEM, line)) for line in text.splitlines()[-2:]) == 2
    if is_list or re.search(_ALTERNATIVE, suffix) or re.search(r"\broll\b" if move.bank else r"\bbank\b", suffix):
        raise FarkleError(f'the move is ambiguous: the text gives "{move}" and an alternative. End with one move.')
    return move


def _normalize_text(text: str) -> str:
    """Return the end of `text` in lowercase, without markup, a reasoning block, empty lines or repeated spaces."""
    text = text.rpartition("</think>")[2].partition("<think>")[0].rstrip()[-_MAX_CHARACTERS:]
    text = unicodedata.normalize("NFKC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    lines = re.sub(_MARKUP, " ", text[-_MAX_CHARACTERS:]).replace(" :", ":").splitlines()
    return "\n".join(" ".join(line.split()) for line in lines if line.strip())


def _resolve_mention(state: State, mention: re.Match[str], numbered: bool) -> Move:
    """Return the legal move that one match of `_MENTION` denotes."""
    if mention["number"]:
        moves = state.moves()
        if not 1 <= int(mention["number"]) <= len(moves):
            raise FarkleError(f"move {mention['number']:.20} is illegal: the moves are numbered 1 to {len(moves)}.")
        return moves[int(mention["number"]) - 1]
    if mention["faces"]:
        sentence_prefix = re.split(r"[.!?\n]", mention.string[: mention.start()])[-1]
        if not mention["verb"] and (re.search(r"\w", mention.string[mention.end() :]) or "bank" in sentence_prefix):
            raise FarkleError('the move is ambiguous: write each face as a digit, and then "and roll" or "and bank".')
        return _create_move(state, mention["faces"], mention["verb"] == "bank")
    text = mention["typed"] or mention["bank"]
    if numbered and (match := re.fullmatch(r"\W*([1-9][0-9]?)\W*", text)) and int(match[1]) <= len(state.moves()):
        return _resolve_bare_number(state, match[1])
    words, has_faces = set(re.findall("[a-z]+", text)), re.search("[0-9]", text)
    if not has_faces and words <= {"k", "keep", "and"}:
        raise FarkleError(_MISSING_MESSAGE)
    if words & {"b", "bank"} and words & {"r", "roll"}:
        raise FarkleError("the move is ambiguous: write either bank or roll, not both.")
    if has_faces and "all" in words:
        raise FarkleError('the move is ambiguous: write either the faces or "all".')
    return _create_move(state, text, bool(words & {"b", "bank"}))


def _resolve_bare_number(state: State, digits: str) -> Move:
    """Read `digits` as a move number, unless they are also faces of the roll that denote another move."""
    move, faces = state.moves()[int(digits) - 1], tuple(sorted(map(int, digits)))
    if move != Move(faces) and all(faces.count(face) <= state.dice.count(face) for face in faces):
        raise FarkleError(f'{digits} is ambiguous. Write "move {digits}" for that number, or "keep" and the faces.')
    return move


def _create_move(state: State, text: str, bank: bool) -> Move:
    """Return the legal move that keeps the digits in `text`, or the highest-scoring dice if it has none."""
    keep = tuple(sorted(map(int, re.findall("[0-9]", text))))
    if keep == (1, 5) and re.search(r"1 ?(-|\.\.) ?5", text) and Move((1, 2, 3, 4, 5)) in state.moves():
        raise FarkleError('1-5 is ambiguous in this roll. Write "1 5" for two dice, or "12345" for the straight.')
    best_keep = get_tables(state.rules)["best_keep"][0, ROLL_INDEX[state.dice], BEST_KEEP_COLUMN]
    move = Move(keep or state.move_of(best_keep).keep, bank)
    state.action_of(move)  # raises for an illegal move
    return move
