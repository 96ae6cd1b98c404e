import onnx
import pytest


@pytest.fixture
def parse():
    """A model from the text of its graph, which its functions may follow."""

    def parsed(text, opset=17):
        imports = f'"": {opset}, "local": 1, "com.microsoft": 1'
        return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text}")

    return parsed
