x: emotional
y: linguistic
