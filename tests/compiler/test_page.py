from html.parser import HTMLParser

import pytest

import onnxc
from harness import weighty

NAME = '<script>alert("x")</script> & <img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_a_page_plots_the_error_and_keeps_names_as_text(tmp_path):
    source = weighty(17)
    source.graph.node[0].name = source.graph.input[0].name = source.graph.node[0].input[0] = NAME
    result = onnxc.compile(source, 13, float16=True)
    result.save_report(path := tmp_path / "report.HTML", onnxc.check(source, result, trace=True))
    page = Page(path)
    assert NAME in page.text and not {"script", "img"} & set(page.tags)
    assert page.tags.count("circle") == 2
    assert "HardSwish" in page.text and "approximation" in page.text


def test_a_report_does_not_replace_the_model(tmp_path):
    result = onnxc.compile(weighty(17))
    result.save(path := tmp_path / "model.onnx")
    with pytest.raises(onnxc.OptionError, match="would overwrite"):
        result.save_report(path)
