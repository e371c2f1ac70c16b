x: emotional
y: pathological
