"""`./dev ggml-tests` builds llama.cpp and the back end, and names them in the environment."""


def pytest_addoption(parser):
    parser.addoption("--whole", action="store_true", help="run all of ggml's attention cases")
