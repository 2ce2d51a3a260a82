"""Keeps text from users as text on a terminal, in plots, in Markdown and in LaTeX."""

import html
import re
import unicodedata

_TEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "*": "{*}",
    "-": "{-}",
    "–": "--",
    "“": "{``}",
    "”": "{''}",
    "…": r"\ldots{}",
}
_MATH = {
    "≤": r"\le", "≥": r"\ge", "·": r"\cdot", "×": r"\times", "⊗": r"\otimes", "−": "-",
    "⟨": r"\langle", "⟩": r"\rangle", "↦": r"\mapsto", "Õ": r"\tilde O",
    "←": r"\leftarrow", "‖": r"\|", "ᵀ": r"{}^\top", "²": "{}^2", "₁": "{}_1", "₂": "{}_2", "ℓ": r"\ell", "″": "''",
    "γ": r"\gamma", "δ": r"\delta", "ε": r"\varepsilon", "η": r"\eta", "ρ": r"\rho", "λ": r"\lambda",
    "α": r"\alpha", "β": r"\beta", "κ": r"\kappa", "μ": r"\mu", "Σ": r"\Sigma", "√": r"\surd", "′": "'", "ᴸ": "{}^L",
    "₀": "{}_0", "ₖ": "{}_k", "ᵏ": "{}^k", "ᵗ": "{}^t", "⁻": "{}^-", "¹": "{}^1", "∇": r"\nabla", "∫": r"\int",
}  # fmt: skip
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word marks nothing. A colon may start a link or an emoji.
_MARKDOWN = re.compile(r"[\\`*\[\]|#$~!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"'}


def visible(text: object) -> str:
    """One line. What steers a terminal, reorders text or cannot be encoded is spelled as in Python."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(text))


def visible_lines(text: object) -> str:
    return "".join(part if part in "\n\t" else visible(part) for part in re.split(r"([\n\t])", str(text)))


def _tex_character(character: str) -> str:
    if character in _TEX or character in _MATH:
        return _TEX.get(character) or rf"\ensuremath{{{_MATH[character]}}}"
    if " " <= character <= "~":
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return " " if character.isspace() else f"{{[}}U+{ord(character):04X}{{]}}"


def tex(text: object) -> str:
    """For pdflatex, with no packages beyond the standard ones. Long words may break."""
    words = (re.findall(r".{1,24}", word, re.DOTALL) for word in str(text).split(" "))
    return " ".join("\\allowbreak{}".join("".join(map(_tex_character, part)) for part in word) for word in words)


def tex_math(text: str) -> str:
    """Our own mathematics, as we write it in plain text. It is not for a user's text."""
    spelled = _MATH | {"ŷ": r"\hat y", "ᵢ": "_i", "*": r"^\star", "…": r"\dots", "∈": r"\in"}
    words = re.sub(r"[a-z]{3,}", r"\\operatorname{\g<0>}", text)
    return "".join(f"{spelled[character]} " if character in spelled else character for character in words)


def tex_line(line: str) -> str:
    """One line of a listing, with its indentation."""
    return rf"\hspace*{{{(len(line) - len(line.lstrip())) / 2}em}}{tex(line.lstrip())}\par"


def markdown(text: object) -> str:
    plain = _MARKDOWN.sub(r"\\\g<0>", visible(re.sub(r"\s+", " ", str(text))))
    plain = re.sub(r"^( ?\d*)((?<=\d)[.)](?= |$)|(?<!\d)[-+=](?![.\d]))", r"\1\\\2", plain)  # it may start a line
    return plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_block(text: str) -> str:
    """A fence could be closed by its content; this cannot."""
    return f"<pre>\n{html.escape(visible_lines(text), quote=False)}\n</pre>"
