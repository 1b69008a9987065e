import numpy as np
import pytest

from harness import check, refusal

POOL = [1, 2, 1, 2, 2, 2, 1, 2, 1]
TOKENS = np.array([[1, 2, 2, 1, 3, 2, 1], [2, 2, 2, 2, 0, 0, 0]])


def vectorizer(kind, attrs, coordinates="0,1,2,3,4"):
    words = ",".join(f'"{each}"' for each in POOL)
    pool = f"pool_strings=[{words}]" if kind == "string" else f"pool_int64s={POOL}"
    return f"""({kind}[B,N] x) => (float[B,K] y) {{ y = TfIdfVectorizer<{pool}, {attrs},
        ngram_counts=[0,2,6], ngram_indexes=[{coordinates}], max_gram_length=3>(x) }}"""


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_skips_and_weights(mode):
    attrs = f'mode="{mode}", min_gram_length=1, max_skip_count=2, weights=[0.5,2.0,3.0,4.0,5.0]'
    check(vectorizer("int32", attrs), {"x": TOKENS}, {"x": [[2]]}, targets=[8])


def test_strings_at_scattered_coordinates():
    text = vectorizer("string", 'mode="TF", min_gram_length=2, max_skip_count=0', "6,0,3,1,2")
    check(text, {"x": TOKENS.astype(str)}, targets=[7])


def test_weights_whose_order_is_disputed():
    attrs = 'mode="IDF", min_gram_length=1, max_skip_count=0, weights=[1.0,2.0,3.0,4.0,5.0]'
    assert "orders its weights" in refusal(vectorizer("int64", attrs, "1,0,2,3,4"), 8)
