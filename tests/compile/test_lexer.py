import pytest

from contract.compile.lexer import Tokens


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("a // b \\\n c\n d /* e */ f \\\n g", "a d f g"),
        ('a R"x(")//)x" u8"\\"" \'"\' b', 'a R"x(")//)x" u8"\\"" \'"\' b'),
        ("1'000'000+0xFF'FFu+0x1p-3f+1e-3", "1'000'000 + 0xFF'FFu + 0x1p-3f + 1e-3"),
        ('#define A "/*" \\\n  #b /* c\n d */ e\nf', "f"),
        ("a<b<c<int>>> d", "a < b < c < int >> > d"),
        ("k<T><<<n>>1,N<T>>>>(x)", "k < T > <<< n >> 1 , N < T > >>> ( x )"),
        ("k<<<f(a<b<c<T>>>()),1>>>()", "k <<< f ( a < b < c < T >> > ( ) ) , 1 >>> ( )"),
        ("k<< <1, 2>> >()", "k <<< 1 , 2 >>> ( )"),
        ("operator<<<T>(a)", "operator << < T > ( a )"),
        ("#if 0\nit's {\n#else\na\n#endif", "a"),
        ("#if A\nif (a) {\n#else\nif (b || c) {\n#endif\n}", "if ( a ) if ( b || c ) { }"),
    ],
)
def test_tokens(text, tokens):
    assert " ".join(token.text for token in Tokens(text).all) == tokens


def test_brackets_are_paired_and_comparisons_are_not():
    tokens = Tokens("/* one\n*/ k<T><<<n<4 ? 1 : 2, b>>>(x[i], a < b, c > d)")
    pairs = {tokens.source(first, last) for first, last in tokens.partner.items() if first < last}
    assert pairs == {"<T>", "<<<n<4 ? 1 : 2, b>>>", "[i]", "(x[i], a < b, c > d)"}
    assert {token.line for token in tokens.all} == {2}
