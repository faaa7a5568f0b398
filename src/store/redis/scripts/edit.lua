-- Changes to a tree. They stay in the script's memory until `save`, so an error before then writes nothing.
-- With its header, a full page just fits one of the allocator's sizes.
local PAGE_BYTES, INLINE_BYTES = 1530, 255
-- The gate is kept out of the index, so that a place with no work in progress has none.
local GATE = '\254\0\0\0'
local insert, remove = table.insert, table.remove

-- A value of false deletes the row.
local function put(tree, key, value)
  tree.touched = tree.touched or {}
  local leaf = descend(tree, key, tree.touched)
  local i = floor(leaf, key)
  local found, stored = leaf[i] == key, value
  if value and tree.root == 't' then stored = '' elseif value and #value > INLINE_BYTES then stored = true end
  if tree.root == 't' or stored == true or found and leaf[i + 1] == true then
    local field = tree.root .. key
    tree.own = tree.own or {}
    tree.own[field], tree.fields[field] = true, (tree.root == 't' or stored == true) and value
  end
  if tree.root == 't' and key == GATE then return end
  if found and value then
    leaf[i + 1] = stored
  elseif found then
    remove(leaf, i)
    remove(leaf, i)
  elseif value then
    insert(leaf, i + 2, stored)
    insert(leaf, i + 2, key)
  end
end

local function pack(page)
  local size = #page
  local rows = type(page[2]) == 'number' and 0 or math.min(size / 2, 127)
  for i = 2, size, 2 do
    if page[i] == true then rows = 0 end
  end
  page[size + 1] = rows
  local packed = cmsgpack.pack(page)
  page[size + 1] = nil
  return packed
end

-- Writes a page, in halves while it is too large, and adds the least key and the field of each piece to `pieces`.
local function write(tree, field, page, pieces)
  local packed = pack(page)
  if #packed <= PAGE_BYTES or #page < 8 then
    field = field or call('HINCRBY', tree.place, 'n', 1)
    call('HSET', tree.place, field, packed)
    pieces[#pieces + 1] = page[1]
    pieces[#pieces + 1] = field
    return pieces
  end
  local half, left, right = (#page - #page % 4) / 2, {}, {}
  for i = 1, half do left[i] = page[i] end
  for i = half + 1, #page do right[i - half] = page[i] end
  write(tree, field ~= tree.root and field, left, pieces)
  return write(tree, false, right, pieces)
end

-- Writes what changed in and under a page. Returns the pieces that replace it, or nil if its parent can stay as it is.
local function save_page(tree, field, least)
  local page, touched = tree.fields[field], tree.touched
  if type(page[2]) == 'number' then
    local changed = false
    for i = #page - 1, 1, -2 do
      local pieces = touched[page[i + 1]] and save_page(tree, page[i + 1], page[i])
      if pieces then
        changed = true
        remove(page, i)
        remove(page, i)
        for j = 1, #pieces do insert(page, i + j - 1, pieces[j]) end
      end
    end
    if not changed then return nil end
  end
  if #page == 0 then
    call('HDEL', tree.place, field)
    return page
  end
  local pieces = write(tree, field, page, {})
  return (#pieces > 2 or pieces[1] ~= least) and pieces or nil
end

local function save(tree)
  if not tree.touched then return end
  local pieces = save_page(tree, tree.root)
  while pieces and #pieces > 2 do pieces = write(tree, tree.root, pieces, {}) end
  if not tree.own then return end
  for field in pairs(tree.own) do
    local value = tree.fields[field]
    if value then call('HSET', tree.place, field, value) else call('HDEL', tree.place, field) end
  end
end

