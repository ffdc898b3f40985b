import pytest


@pytest.fixture
def squares(monkeypatch):
    """The square masks that are built for our attention function."""
    from transformers import masking_utils

    built, build = [], masking_utils.eager_mask

    def counted(batch_size, q_length, *arguments, **options):
        built.extend([q_length] * (q_length > 1))
        return build(batch_size, q_length, *arguments, **options)

    monkeypatch.setattr(masking_utils, "eager_mask", counted)
    return built


@pytest.fixture
def calls(monkeypatch):
    """The options of each forward call that reaches the library."""
    from jitattn._pytorch import operators

    found, run = [], operators.run

    def noted(q, k, v, options):
        found.append({name: value for name, value in options.items() if value is not None})
        return run(q, k, v, options)

    monkeypatch.setattr(operators, "run", noted)
    return found
