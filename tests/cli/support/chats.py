"""Preprocesses conversations. The templates are model-written, in the forms of published ones."""

import os
import re
import sys
from pathlib import Path

from support.json_lines import write_json_lines
from support.program import run

# The tests' own Python has jinja2.
WITH_JINJA = os.environ | {"MEGALITH_PYTHON": sys.executable}

# Each has generation blocks, so that transformers can say which tokens are the assistant's.
TEMPLATES = {
    # It trims, always has a system turn, and ends a tool call with another token.
    "llama3": r"""
{{- bos_token + '<|start_header_id|>system<|end_header_id|>\n\n' }}
{%- if tools %}{{ tools | tojson(indent=2) + '\n\n' }}{% endif %}
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}
{{- '<|eot_id|>' }}
{%- for m in messages %}
  {%- if m.role == 'system' %}{% continue %}{% endif %}
  {{- '<|start_header_id|>' + m.role.replace('tool', 'ipython') + '<|end_header_id|>\n\n' }}
  {%- if m.role == 'tool' %}{{ m.content | tojson + '<|eot_id|>' }}
  {%- elif m.role == 'user' %}{{ m.content | trim + '<|eot_id|>' }}
  {%- else %}{% generation %}
    {%- if m.tool_calls %}{{ m.tool_calls[0].function | tojson + '<|eom_id|>' }}
    {%- else %}{{ m.content | trim + '<|eot_id|>' }}{% endif %}
  {%- endgeneration %}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}
""",
    # Only the turns after the last question keep their reasoning, and the last always has some.
    "qwen3": r"""
{%- set last = namespace(question=0) %}
{%- for m in messages %}
  {%- if m.role == 'user' and not m.content.endswith('</tool_response>') %}
    {%- set last.question = loop.index %}
  {%- endif %}
{%- endfor %}
{%- if tools %}{{ '<|im_start|>system\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {{- '<|im_start|>user\n<tool_response>\n' ~ m.content ~ '\n</tool_response><|im_end|>\n' }}
  {%- elif m.role != 'assistant' %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}
  {%- else %}
    {%- set parts = (m.content or '').split('</think>') %}
    {%- set inline = parts[0].split('<think>')[-1] if parts | length > 1 else '' %}
    {%- set thought = (m.reasoning_content or inline).strip() %}
    {{- '<|im_start|>assistant\n' }}{% generation %}
    {%- if loop.index > last.question and (loop.last or thought) %}
      {{- '<think>\n' + thought + '\n</think>\n\n' }}
    {%- endif %}
    {{- parts[-1].lstrip('\n') }}
    {%- for call in m.tool_calls %}{{ '<tool_call>' + call.function | tojson + '</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>' }}{% endgeneration %}{{ '\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
""",
    # The system turn goes into the first question, and roles must alternate.
    "gemma": r"""
{{- bos_token }}
{%- set system = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}
{%- for m in messages[1 if system else 0:] %}
  {%- if (m.role == 'user') != (loop.index is odd) %}
    {{- raise_exception('The speakers must take turns') }}
  {%- elif m.role == 'user' %}
    {{- '<start_of_turn>user\n' + system * loop.first + m.content | trim + '<end_of_turn>\n' }}
  {%- else %}
    {{- '<start_of_turn>model\n' }}
    {%- generation %}{{ m.content | trim + '<end_of_turn>' }}{% endgeneration %}{{ '\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}
""",
    # The system turn moves to the last question, and there is no generation prompt.
    "mistral": r"""
{{- bos_token }}
{%- set system = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}
{%- for m in messages[1 if system else 0:] %}
  {%- if m.role == 'user' %}{{ '[INST] ' + system * (loop.revindex <= 2) + m.content + ' [/INST]' }}
  {%- else %}{% generation %}{{ ' ' + m.content | trim + eos_token }}{% endgeneration %}
  {%- endif %}
{%- endfor %}
""",
    # The generation prompt opens a block of reasoning that no finished turn has.
    "deepseek": r"""
{%- for m in messages %}
  {%- if m.role != 'assistant' %}{{ m.role + ': ' + m.content + '\n' }}
  {%- else %}{{ '<|im_start|>' }}
    {%- generation %}{{ m.content.split('</think>')[-1] + eos_token }}{% endgeneration %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|><think>\n' }}{% endif %}
""",
}
TEMPLATES = {name: template.strip() for name, template in TEMPLATES.items()}

# For NullTokenizer, whose messages are numbers.
NUMBERS_TEMPLATE = """{% for m in messages %}{{ 3 + (m.role == 'user') }} {{ m.content }} \
{{ eos_token }} {% endfor %}{{ '3 ' * add_generation_prompt }}"""


def without_generation_blocks(template):
    return re.sub(r"{%(-?) (end)?generation %}", r"{%\1 set unused = 0 %}", template)


def chat(*texts, system=None):
    """Questions and answers in turn."""
    roles = ["user", "assistant"]
    turns = [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]
    return {"messages": [{"role": "system", "content": system}] * bool(system) + turns}


def preprocess_chats(prefix, records, *flags):
    """Returns the prefix for --data-path."""
    source = write_json_lines(prefix.with_suffix(".jsonl"), records)
    run(
        "preprocess", "--chat", "--input", source, "--output-prefix", prefix, *flags, env=WITH_JINJA
    )
    return Path(f"{prefix}_messages_document")


def template_flag(folder, template):
    (folder / "given.jinja").write_text(template)
    return ["--chat-template", folder / "given.jinja"]
