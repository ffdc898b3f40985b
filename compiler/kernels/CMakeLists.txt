jitattn_layer(kernels FOLDERS append attention backward forward masks matmul merge steps USES launch)
