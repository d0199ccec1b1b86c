organism = yeast
request_memory = 150
