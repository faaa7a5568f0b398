-- A B+tree in the fields of one hash. Every script begins with this file.
--
-- A page is a MessagePack array of keys and values in turn, ordered by key. In an inner page a key is the least key of
-- a child, so no deleted key lingers, and its value is the number of the child's field. In a leaf a value is a string,
-- or `true` if it is long and has a field of its own. The root's field is a letter. No stored page is empty.
local call, byte, sub = redis.call, string.byte, string.sub

-- Lua's own `<` follows the server's locale.
local function less(a, b)
  for i = 1, #b, 4 do
    local a1, a2, a3, a4 = byte(a, i, i + 3)
    local b1, b2, b3, b4 = byte(b, i, i + 3)
    if a1 ~= b1 then return (a1 or -1) < b1 end
    if a2 ~= b2 then return (a2 or -1) < (b2 or -1) end
    if a3 ~= b3 then return (a3 or -1) < (b3 or -1) end
    if a4 ~= b4 then return (a4 or -1) < (b4 or -1) end
  end
  return false
end

-- The index of the last key of the page that is not above `key`, or -1.
local function floor(page, key)
  local low, high = 0, #page / 2
  while low < high do
    local sum = low + high
    local middle = (sum - sum % 2) / 2
    local other = page[2 * middle + 1]
    if other == key then return 2 * middle + 1 end
    if less(key, other) then high = middle else low = middle + 1 end
  end
  return 2 * low - 1
end

-- `fields` holds the pages that were read, and the long values that are yet to be written.
local function open(place, root)
  return { place = place, root = root, fields = {}, touched = false }
end

local function damaged(tree)
  error({ err = 'DAMAGED a field of the key ' .. tree.place .. ' is missing' })
end

-- The leaf where `key` belongs, and the least key of the next leaf. The fields on the way are added to `path`.
local function descend(tree, key, path)
  local field, fields, following = tree.root, tree.fields, nil
  while true do
    local page = fields[field]
    if not page then
      local packed = call('HGET', tree.place, field)
      page = packed and cmsgpack.unpack(packed) or field == tree.root and {} or damaged(tree)
      fields[field] = page
    end
    if path then path[field] = true end
    if type(page[2]) ~= 'number' then return page, following end
    local i = floor(page, key)
    if i < 1 then i = 1 end
    field, following = page[i + 1], page[i + 2] or following
  end
end

local function value_at(tree, leaf, i)
  if leaf[i + 1] ~= true then return leaf[i + 1] end
  local field = tree.root .. leaf[i]
  return tree.fields[field] or call('HGET', tree.place, field) or damaged(tree)
end

-- The value, or false.
local function get(tree, key)
  local leaf = descend(tree, key)
  for i = 1, #leaf, 2 do
    if leaf[i] == key then return value_at(tree, leaf, i) end
  end
  return false
end

