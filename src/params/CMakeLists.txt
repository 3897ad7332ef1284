megalith_layer(params megalith_comm)
