jitattn_layer(kernels FOLDERS append attention backward forward matmul merge steps USES launch)
