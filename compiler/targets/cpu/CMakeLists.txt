jitattn_layer(cpu_target FOLDERS . dot USES codegen tile)
