x: source
y: filter
