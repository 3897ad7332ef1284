megalith_layer(cluster megalith_comm)
