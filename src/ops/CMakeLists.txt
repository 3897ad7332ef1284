megalith_layer(ops megalith_tape megalith_data)
