-- Reads runs of rows from the tree ARGV[1] of the place KEYS[1]. Values are left empty unless ARGV[2] is 1.
-- Each run is four more arguments: its first key, the key before which it ends ('' for none), the most rows, and what
-- keys must begin with after their partition. The answer to each is the key to go on from, or nil, and then its rows.
local PARTITION_BYTES = 3
-- A run with a prefix ends early once it has read this many leaves, so that it cannot hold up the server.
local MOST_LEAVES = 512
local tree, with_values = open(KEYS[1], ARGV[1]), ARGV[2] == '1'

-- The least key above `key`, which lacks the prefix, that could have it; nil if there is none.
local function skip(key, prefix)
  local partition = struct.unpack('>I3', key)
  if not less(sub(key, PARTITION_BYTES + 1), prefix) then partition = partition + 1 end
  return partition < 2 ^ 24 and struct.pack('>I3', partition) .. prefix or nil
end

local function scan(from, before, limit, prefix)
  local rows, leaves = {}, 0
  local function wanted(key)
    return prefix == '' or sub(key, PARTITION_BYTES + 1, PARTITION_BYTES + #prefix) == prefix
  end
  while from and (prefix == '' or leaves < MOST_LEAVES) do
    local leaf, following = descend(tree, from)
    local first, last = floor(leaf, from), #leaf - 1
    if leaf[first] ~= from then first = first + 2 end
    if before ~= '' and not (following and less(following, before)) then
      last, following = floor(leaf, before), nil
      if leaf[last] == before then last = last - 2 end
    end
    for i = first, last, 2 do
      if wanted(leaf[i]) then
        if #rows >= 2 * limit then return { leaf[i], rows } end
        rows[#rows + 1] = leaf[i]
        rows[#rows + 1] = with_values and value_at(tree, leaf, i) or ''
      end
    end
    from, leaves = following, leaves + 1
    if from and not wanted(from) then from = skip(from, prefix) end
  end
  return { from or false, rows }
end

local runs = {}
for i = 3, #ARGV, 4 do
  runs[#runs + 1] = scan(ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2]), ARGV[i + 3])
end
return runs
