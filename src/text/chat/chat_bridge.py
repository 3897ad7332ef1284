"""Renders chat templates. The program carries this text, and runs it with `python3 -c`.

Standard input has the settings as a line of JSON, and then requests: a line "MODE COUNT", and that
many conversations, each a line of JSON. The settings and each conversation get a reply (see
`reply`). A request is read whole before it is answered, so neither side can block the other.

Most templates do not mark the assistant's turns, and many render a turn differently once another
follows it. So a conversation is rendered a second time, with a mark after each message's text. A
turn begins where the generation prompt that follows the previous mark ends, and it ends with the
token that the template puts after an answer. Some templates, such as GLM's, have no such token:
their models stop by opening the next message, so that token is appended after a last answer.
"""

from __future__ import annotations

import json
import re
import secrets
import signal
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

# Marks are made of digits, which pass through filters such as `tojson` and `upper` unchanged.
NONCE = str(10**18 + secrets.randbelow(10**18))
NAME_BREAK, BEGIN, END, MESSAGE = (NONCE + digit for digit in "0123")
GENERATION_MARK = re.compile(NONCE + "([12])")
MESSAGE_MARK = re.compile(MESSAGE + r"(\d{9})")

TURN_KEYS = ("messages", "conversations", "conversation")
ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class ChatError(Exception):
    """Its message is for the user."""


def parsed(value: Any) -> Any:
    """Tables often hold lists and objects as JSON text."""
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value)
    return value


def text_of(content: Any, number: int) -> str:
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else None for part in content]
    else:
        parts = [content]
    if not all(isinstance(part, str) for part in parts):
        raise ChatError(f"the content of message {number} is not text")
    return "".join(map(str, parts))


def message_of(turn: Any, number: int) -> dict[str, Any]:
    if not isinstance(turn, dict):
        raise ChatError(f"message {number} is not a JSON object")
    message = {key: value for key, value in turn.items() if value is not None}
    if "role" not in message and "from" not in message:
        raise ChatError(f'message {number} has no "role"')
    name = message["role"] if "role" in message else message.pop("from")
    if "content" not in message and "value" in message:
        message["content"] = message.pop("value")
    role = str(name).strip().lower()
    if role == "function_call":  # ShareGPT's form of a tool call.
        calls = parsed(message.get("content"))
        calls = calls if isinstance(calls, list) else [calls]
        role, message["content"] = "assistant", ""
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    role = message["role"] = SHAREGPT_ROLES.get(role, role)
    if role not in ROLES:
        known = ", ".join(ROLES)
        raise ChatError(f"message {number} has the unknown role '{name}' (roles are {known})")
    if role == "assistant" and message.get("weight", 1) not in (0, 1):
        raise ChatError(f'the "weight" of message {number} is {message["weight"]!r}, not 0 or 1')
    if "content" not in message:
        if not message.get("tool_calls"):
            raise ChatError(f'message {number} has no "content"')
    elif role not in ("tool", "ipython"):  # A tool's result may be any JSON.
        message["content"] = text_of(message["content"], number)
    for key in REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def alpaca_turns(record: dict[str, Any]) -> list[Any]:
    prompt, detail = record["instruction"], record.get("input")
    if not isinstance(prompt, str) or not isinstance(detail or "", str):
        raise ChatError('"instruction" or "input" is not text')
    if detail:
        prompt = f"{prompt}\n\n{detail}" if prompt else detail
    history = parsed(record.get("history")) or []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise ChatError('"history" is not a list of pairs of a prompt and an answer')
    turns = []
    for question, answer in [*history, (prompt, record.get("output"))]:
        turns.append({"role": "user", "content": question})
        if answer is not None:
            turns.append({"role": "assistant", "content": answer})
    return turns


def messages_of(record: dict[str, Any], named_key: str) -> list[dict[str, Any]]:
    keys = [named_key] if named_key else TURN_KEYS
    key = next((key for key in keys if record.get(key) is not None), None)
    if key is not None:
        turns = parsed(record[key])
    elif "instruction" in record and not named_key:
        turns = alpaca_turns(record)
    else:
        usual = '"messages", "conversations" or "instruction"'
        wanted = f'"{named_key}" (--json-keys)' if named_key else usual
        raise ChatError(f"there is no key {wanted} among [{', '.join(list(record)[:12])}]")
    if not isinstance(turns, list):
        raise ChatError(f'"{key}" is not a list of messages')
    if not turns:
        raise ChatError("the conversation is empty, so it has no assistant turn")
    messages = [message_of(turn, number) for number, turn in enumerate(turns, 1)]
    if record.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": text_of(record["system"], 0)})
    return messages


def variables_of(record: dict[str, Any]) -> dict[str, Any]:
    options = parsed(record.get("chat_template_kwargs")) or {}
    if not isinstance(options, dict):
        raise ChatError('"chat_template_kwargs" is not a JSON object')
    variables = {"tools": None, "documents": None, **options}
    for key in "tools", "documents":
        value = parsed(record.get(key))
        if value and not isinstance(value, list):
            raise ChatError(f'"{key}" is not a list')
        variables[key] = value or variables[key]
    return variables


def make_environment(now: datetime) -> Any:
    """The sandbox, options, filters and globals of transformers."""
    import jinja2
    from jinja2 import ext, nodes, sandbox

    # Earlier versions have known ways out of the sandbox, and templates come with downloads.
    if [int(part) for part in re.findall(r"\d+", jinja2.__version__)] < [3, 1, 6]:
        raise ImportError(f"it has version {jinja2.__version__}")

    class Generation(ext.Extension):
        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.CallBlock(self.call_method("mark"), [], [], body).set_lineno(line)

        def mark(self, caller: Callable[[], str]) -> str:
            return BEGIN + caller() + END

    def raise_exception(message: str) -> None:
        raise jinja2.TemplateError(message)

    def tojson(
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        layout: dict[str, Any] = {"indent": indent, "separators": separators}
        return json.dumps(value, ensure_ascii=ensure_ascii, sort_keys=sort_keys, **layout)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: now.strftime(pattern)
    return environment


def take_marks(text: str, mark: re.Pattern[str]) -> tuple[str, list[tuple[int, int]]]:
    """The text without the marks, and the number and the position of each."""
    parts = mark.split(text)
    found, position = [], 0
    for index in range(1, len(parts), 2):
        position += len(parts[index - 1])
        found.append((int(parts[index]), position))
    return "".join(parts[::2]), found


def stripped_content(message: dict[str, Any]) -> str:
    content = message.get("content")
    return content.strip() if isinstance(content, str) else ""


def with_mark(message: dict[str, Any], index: int) -> dict[str, Any]:
    """The mark goes before any white space at the end, which the template may trim."""
    if not stripped_content(message):
        return message
    content = message["content"]
    end = len(content.rstrip())
    return {**message, "content": f"{content[:end]}{MESSAGE}{index:09}{content[end:]}"}


class Template:
    def __init__(self, environment: Any, source: str, settings: dict[str, Any]) -> None:
        try:
            self.compiled = environment.from_string(source, settings["named_tokens"])
        except Exception as error:
            line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
            raise ChatError(f"the chat template is not valid Jinja{line}: {error}") from None
        self.has_generation_marks = bool(re.search(r"{%[-+]?\s*generation\s*[-+]?%}", source))
        self.knows_tool_calls = "tool_calls" in source
        middle, last = self.probe("user")
        names = sorted(settings["special_names"], key=len, reverse=True)
        special = re.compile("|".join(map(re.escape, names)) or "(?!)")
        tokens = special.findall(last)[:1] + special.findall(middle)[:1]
        self.turn_end = tokens[0] if tokens else ""
        # The tokens that the template leaves out after a last answer, and after a last tool call.
        self.missing_end = self.missing_call_end = ""
        if tokens and not special.search(last):
            self.missing_end = self.turn_end
            self.missing_call_end = (special.findall(self.probe("tool")[0]) or tokens)[0]
            tokens.append(self.missing_call_end)
        endings = tokens or [last.rstrip() or last]
        self.ending = re.compile("|".join(map(re.escape, filter(None, endings))) or "(?!)")
        self.ends_every_turn = bool(special.search(middle))

    def probe(self, next_role: str) -> tuple[str, str]:
        """What follows an answer before a message of that role, and at a conversation's end."""
        for opening in [], ["system"]:
            roles = [*opening, "user", "assistant", next_role, "assistant"]
            messages = [{"role": role, "content": MESSAGE} for role in roles]
            with suppress(ChatError, IndexError):
                gaps = self.text(messages, {"tools": None, "documents": None}).split(MESSAGE)
                is_dropped = next_role == "tool" and len(gaps) <= len(roles)
                return "" if is_dropped else gaps[-3], gaps[-1]
        return "", ""

    def render(self, messages: list[Any], variables: dict[str, Any], prompts: bool = False) -> str:
        try:
            return str(
                self.compiled.render(variables, messages=messages, add_generation_prompt=prompts)
            )
        except Exception as error:
            raise ChatError(f"the chat template raised an error: {error}") from None

    def text(self, messages: list[Any], variables: dict[str, Any], prompts: bool = False) -> str:
        return GENERATION_MARK.sub("", self.render(messages, variables, prompts))

    def with_end_token(self, text: str, end: int) -> int:
        """Moves the end of a turn past an end token that directly follows it."""
        ending = self.ending.search(text, end) if self.turn_end else None
        return ending.end() if ending and not text[end : ending.start()].strip() else end

    def targets(self, messages: list[Any], variables: dict[str, Any]) -> tuple[str, list[int]]:
        """The text, and the start and the end of each part of it that is learnt."""
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        learnt = [i for i in answers if messages[i].get("weight") != 0]
        if not learnt:
            weight = " whose weight is not 0" * bool(answers)
            raise ChatError(f"the conversation has no assistant turn{weight}")
        if not self.knows_tool_calls and any(messages[i].get("tool_calls") for i in learnt):
            raise ChatError("the chat template would drop this conversation's tool calls")
        text, found = take_marks(self.render(messages, variables), GENERATION_MARK)
        appended = ""
        if learnt[-1] == len(messages) - 1:
            appended = self.missing_call_end if messages[-1].get("tool_calls") else self.missing_end
        text += appended
        if not self.has_generation_marks:
            finder = TurnFinder(self, messages, variables, text, appended)
            turns = [finder.turn(index) for index in learnt]
        else:
            turns = [
                (found[index - 1][1], self.with_end_token(text, found[index][1]))
                for index in range(1, len(found), 2)
            ]
            if learnt != answers:
                if len(turns) != len(answers):
                    raise ChatError('"weight" needs one generation block for each assistant turn')
                turns = [turns[answers.index(index)] for index in learnt]
        bounds = [0]
        for start, end in turns:
            if max(start, bounds[-1]) < end:
                bounds += [max(start, bounds[-1]), end]
        return text, bounds[1:]


class TurnFinder:
    """Finds the assistant's turns in the text of a template that does not mark them."""

    def __init__(
        self,
        template: Template,
        messages: list[Any],
        variables: dict[str, Any],
        text: str,
        appended: str,
    ) -> None:
        """`text` is what the template renders, followed by `appended`."""
        self.template, self.messages, self.variables = template, messages, variables
        self.text = text
        self.marked = [with_mark(message, index) for index, message in enumerate(messages)]
        self.prompts: dict[str, str] = {}  # By the role that they follow.
        same_text, self.ends = self.render_start(len(messages), prompts=False)
        # A template that looks at how a message ends renders other text with the marks.
        if same_text is None or same_text + appended != text:
            self.marked, self.ends = messages, {}

    def render_start(self, count: int, prompts: bool) -> tuple[str | None, dict[int, int]]:
        """The first messages, and where the text of each ends."""
        try:
            rendered = self.template.render(self.marked[:count], self.variables, prompts)
        except ChatError:
            return None, {}
        text, found = take_marks(rendered, MESSAGE_MARK)
        return text, dict(found)

    def tail(self, count: int, prompts: bool) -> tuple[int, str]:
        """What follows the last mark when only the first messages are rendered, and where that
        mark is in the whole text. Before it, the two may differ."""
        text, ends = self.render_start(count, prompts)
        shared = ends.keys() & self.ends.keys()
        if text is None or not shared:
            return 0, text or ""
        last = max(shared, key=ends.__getitem__)
        return self.ends[last], text[ends[last] :]

    def start_of(self, index: int) -> int | None:
        role, previous_end = self.messages[index - 1]["role"], self.ends.get(index - 1)
        if previous_end is not None and role in self.prompts:
            anchor, prompt = previous_end, self.prompts[role]
        else:
            anchor, prompt = self.tail(index, prompts=True)
        if anchor == previous_end and role != "assistant":
            self.prompts[role] = prompt
        if prompt and self.text.startswith(prompt, anchor):
            return anchor + len(prompt)
        # The generation prompt may open a block of reasoning that earlier turns lack.
        starts = []
        if anchor == previous_end:
            while not self.text.startswith(prompt, anchor):
                prompt = prompt[:-1]
            starts.append(anchor + len(prompt))
        content = stripped_content(self.messages[index])
        if index in self.ends and self.text.endswith(content, 0, self.ends[index]):
            starts.append(self.ends[index] - len(content))
        return min(starts, default=None)

    def end_by_token(self, index: int, start: int) -> int | None:
        after = max(start, self.ends.get(index, 0))
        if index + 1 == len(self.messages):
            limit = len(self.text)
        else:
            limit = self.ends.get(index + 1, len(self.text) * self.template.ends_every_turn)
        ending = self.template.ending.search(self.text, after, limit)
        return ending.end() if ending else None

    def end_by_rendering(self, index: int) -> int | None:
        anchor, tail = self.tail(index + 1, prompts=False)
        is_kept = anchor + len(tail) > 0 and self.text.startswith(tail, anchor)
        end = anchor + len(tail.rstrip())
        return self.template.with_end_token(self.text, end) if is_kept else None

    def turn(self, index: int) -> tuple[int, int]:
        start, end = self.start_of(index), None
        if start is not None:
            # A tool call may have an end token of its own, or several.
            if index not in self.ends or self.messages[index].get("tool_calls"):
                end = self.end_by_rendering(index)
            end = end or self.end_by_token(index, start) or self.ends.get(index)
        if start is None or end is None:
            raise ChatError(
                f"message {index + 1} cannot be found in what the chat template renders; put the "
                "assistant's turns between {% generation %} and {% endgeneration %} in a copy of "
                "the template, and give that as --chat-template"
            )
        return start, end


class Renderer:
    def __init__(self, settings: dict[str, Any]) -> None:
        try:
            environment = make_environment(datetime.fromtimestamp(settings["time"]))
        except ImportError as error:
            raise ChatError(
                f"chat templates need jinja2 3.1.6 or later in Python ({error}); install it with "
                f"`{sys.executable} -m pip install --upgrade jinja2`"
            ) from None
        self.key = settings["key"]
        self.usual = self.with_tools = Template(environment, settings["template"], settings)
        if settings["tool_template"] is not None:
            self.with_tools = Template(environment, settings["tool_template"], settings)
        endings: dict[str, list[str]] = {}
        for name in settings["special_names"]:
            if len(name) > 1:
                endings.setdefault(re.escape(name[0]), []).append(re.escape(name[1:]))
        starts = (f"{first}(?={'|'.join(rest)})" for first, rest in endings.items())
        self.name_start = re.compile("|".join(starts) or "(?!)")

    def break_names(self, value: Any) -> Any:
        """Puts a mark into each special token's name, so that it does not become that token."""
        if isinstance(value, str):
            return self.name_start.sub(lambda match: match[0] + NAME_BREAK, value)
        if isinstance(value, list):
            return [self.break_names(item) for item in value]
        if isinstance(value, dict):
            return {self.break_names(key): self.break_names(item) for key, item in value.items()}
        return value

    def render(self, line: bytes, mode: bytes) -> tuple[str, list[int]]:
        try:
            record = json.loads(line.decode())
        except UnicodeDecodeError:
            raise ChatError("it is not UTF-8 (iconv converts other encodings)") from None
        except ValueError as error:
            raise ChatError(f"it is not one whole JSON object: {error}") from None
        if not isinstance(record, dict):
            raise ChatError("it is not a JSON object")
        messages = self.break_names(messages_of(record, self.key))
        variables = self.break_names(variables_of(record))
        template = self.with_tools if variables["tools"] else self.usual
        if mode == b"targets":
            return template.targets(messages, variables)
        return template.text(messages, variables, prompts=mode == b"prompt"), []


def reply(text: str, bounds: Sequence[int] = ()) -> bytes:
    """As 64-bit integers the count of the bounds, the bytes of the text, and the bounds in bytes;
    then the text. The byte 0xFF, which UTF-8 never has, breaks a special token's name."""
    encoded, offsets, done = bytearray(), [], 0
    for bound in *bounds, len(text):
        encoded += text[done:bound].encode().replace(NAME_BREAK.encode(), b"\xff")
        offsets.append(len(encoded))
        done = bound
    return struct.pack(f"<{len(bounds) + 2}q", len(bounds), len(encoded), *offsets[:-1]) + encoded


def refusal(error: Exception) -> bytes:
    """A reply whose count is -1."""
    reason = str(error).replace(NAME_BREAK, "")
    if isinstance(error, UnicodeEncodeError):
        reason = "a string has half a surrogate pair"
    elif not isinstance(error, ChatError):
        reason = f"it is not a conversation ({reason})"
    encoded = reason.encode(errors="replace")
    return struct.pack("<2q", -1, len(encoded)) + encoded


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    try:
        renderer = Renderer(json.loads(requests.readline()))
    except ChatError as error:
        replies.write(refusal(error))
        return
    replies.write(reply(renderer.usual.turn_end))
    replies.flush()
    for header in requests:
        mode, count = header.split()
        for line in [requests.readline() for _ in range(int(count))]:
            try:
                replies.write(reply(*renderer.render(line, mode)))
            except (ChatError, UnicodeEncodeError, RecursionError, TypeError) as error:
                replies.write(refusal(error))
        replies.flush()


if __name__ == "__main__":
    main()
