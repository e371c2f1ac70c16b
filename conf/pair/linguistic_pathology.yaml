x: linguistic
y: pathological
