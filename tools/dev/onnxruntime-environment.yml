# The headers that the ONNX Runtime provider is built with. It serves this release and later ones.
name: jitattn-onnxruntime
channels:
  - conda-forge
dependencies:
  - onnxruntime-cpp=1.24.2=*cpu
