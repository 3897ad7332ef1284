megalith_layer(comm megalith_kernels)
