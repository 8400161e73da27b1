// One element of a result, written out. recipes.py says what the parts of a recipe mean.

const LONGEST = 6000; // characters of one sum; the rest of its terms are counted
const MOST_TERMS = 50000; // of one sum. With more, the page would hang for seconds
const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);

// Elements are known by their place: 0, 1, 2 and so on, along the last axis first.
function indexAt(place, shape) {
  const index = [];
  for (const length of [...shape].reverse()) {
    index.unshift(place % length);
    place = Math.floor(place / length);
  }
  return index;
}

// Where an operand that was broadcast keeps the element for this index.
function broadcastPlace(index, shape) {
  const own = index.slice(index.length - shape.length);
  return shape.reduce((place, length, axis) => place * length + (own[axis] % length), 0);
}

// An array as arrays.py packed it: a matrix, perhaps without some of its rows and columns.
class Stored {
  constructor({ shape, down, across, data }) {
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    Object.assign(this, { shape, down, across, numbers: new Float64Array(bytes.buffer) });
    this.width = (shape.length > 1 && shape.at(-1)) || 1;
    this.columns = Math.ceil(this.width / across);
    this.rows = this.numbers.length / this.columns;
  }

  placeOf(row, column) {
    return row * this.down * this.width + column * this.across;
  }

  // Neither is a whole number if the element was not kept.
  cellOf(place) {
    return [Math.floor(place / this.width) / this.down, (place % this.width) / this.across];
  }

  at(place) {
    const [row, column] = this.cellOf(place);
    return row % 1 || column % 1 ? undefined : this.numbers[row * this.columns + column];
  }
}

function numeral(number, digits) {
  if (number === undefined) return "?";
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "nan" : number > 0 ? "inf" : "-inf";
  const rounded = Number(number.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e7);
  return isPlain ? String(rounded) : rounded.toExponential();
}

function nameOf(symbol, place, shape) {
  return shape.length ? `${symbol}[${indexAt(place, shape).join(", ")}]` : symbol;
}

// The formula in `symbols` and in `numbers`, and for each grid the places that it `reads`.
// It is null if the page has no recipe, had no room for one of its tables, or a sum is too long.
function writtenOut({ recipe, grids }, place, stored) {
  if (!recipe?.length || recipe.some((x) => x.count > MOST_TERMS || isThinned(x))) return null;
  const reads = new Map(Object.keys(grids).map((number) => [number, new Set()]));
  const known = recipe.map(() => new Map());

  function isThinned(part) {
    const tables = (part.sources ?? [part]).filter(({ table }) => table?.array !== undefined);
    return tables.some(({ table }) => stored(table.array).down * stored(table.array).across > 1);
  }

  function lookUp(table, place, shape) {
    if (table.array !== undefined) return stored(table.array).at(place);
    return indexAt(place, shape).reduce((sum, i, axis) => sum + i * table.steps[axis], table.first);
  }

  // From here on, text comes in pairs: [in symbols, in numbers].
  const inBoth = (write) => [write(0), write(1)];
  const operand = (number) => (number < 0 ? `(${numeral(number, 6)})` : numeral(number, 6));

  function joined(name, terms) {
    let length = 0;
    const shown = terms.filter((term, i) => (length += term[0].length + 3) < LONGEST || i === 0);
    const rest = shown.length < terms.length ? [`… ${terms.length - shown.length} more`] : [];
    return inBoth((side) => {
      const texts = [...shown.map((term) => term[side]), ...rest];
      return name === "sum" ? texts.join(" + ") || "0" : `${name}(${texts.join(", ")})`;
    });
  }

  const kinds = {
    grid({ grid, shape }, place) {
      reads.get(String(grid)).add(place);
      const { symbol, array } = grids[grid];
      return [nameOf(symbol, place, shape), operand(stored(array).at(place))];
    },
    numbers: ({ array }, place) => inBoth(() => operand(stored(array).at(place))),
    each({ template, shape }, place) {
      const index = indexAt(place, shape);
      const pieces = template.map((x) =>
        typeof x === "string" ? [x, x] : element(x, broadcastPlace(index, recipe[x].shape)),
      );
      const pair = inBoth((side) => pieces.map((piece) => piece[side]).join(""));
      return pair[0].length < 4 * LONGEST ? pair : ["…", "…"];
    },
    move({ of, table, shape }, place) {
      let from = lookUp(table, place, shape);
      for (const x of of) {
        if (from < sizeOf(recipe[x].shape)) return element(x, from);
        from -= sizeOf(recipe[x].shape);
      }
    },
    reduce: ({ name, of, count }, place) =>
      joined(name, Array.from({ length: count }, (_, i) => element(of, place * count + i))),
    collect({ name, sources }, place) {
      const terms = [];
      for (const { of, table } of sources) {
        const { shape } = recipe[of];
        for (let i = 0; i < sizeOf(shape); i++) {
          if (lookUp(table, i, shape) === place) terms.push(element(of, i));
        }
      }
      return joined(name, terms);
    },
  };

  function element(x, place) {
    if (!known[x].has(place)) known[x].set(place, kinds[recipe[x].kind](recipe[x], place));
    return known[x].get(place);
  }

  const [symbols, numbers] = element(recipe.length - 1, place);
  return { symbols, numbers, reads };
}
