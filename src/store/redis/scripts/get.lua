-- Reads rows of the place KEYS[1]. ARGV holds a root and a key for each.
local trees, values = {}, {}
for i = 1, #ARGV, 2 do
  local root = ARGV[i]
  trees[root] = trees[root] or open(KEYS[1], root)
  values[#values + 1] = get(trees[root], ARGV[i + 1])
end
return values
