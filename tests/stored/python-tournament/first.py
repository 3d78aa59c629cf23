import third

INDEX = third.INDEX
