// An array on the screen: a grid of its numbers or, if it is large, a heat map and a window into it.

const WHOLE = { rows: 20, columns: 20 }; // the largest that is shown whole
const WINDOW = { rows: 8, columns: 5 };

function made(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// White for 0, and deeper with size: orange above 0, blue below. Purple is not finite.
function colourOf(number, largest) {
  if (!Number.isFinite(number)) return [214, 160, 240];
  const depth = Math.sqrt(Math.abs(number) / largest) || 0;
  const deepest = number > 0 ? [245, 150, 70] : [110, 165, 235];
  return deepest.map((channel) => Math.round(255 + (channel - 255) * depth));
}

class Grid {
  // `onPick(place)` is given for the result. In other grids a click only moves the window.
  constructor({ title, symbol }, array, onPick) {
    Object.assign(this, { symbol, array, onPick, top: 0, left: 0, marked: new Set() });
    const { rows, columns, numbers, shape, down, across } = array;
    const larger = (most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most);
    this.largest = numbers.reduce(larger, 0);
    const isWhole = rows <= WHOLE.rows && columns <= WHOLE.columns;
    this.rows = isWhole ? rows : Math.min(rows, WINDOW.rows);
    this.columns = isWhole ? columns : Math.min(columns, WINDOW.columns);

    const notes = shape.length ? [shape.join("×")] : [];
    if (down > 1) notes.push(`one row in ${down}`);
    if (across > 1) notes.push(`one column in ${across}`);
    const caption = made("figcaption", {}, title, made("small", {}, ` ${notes.join(", ")}`));
    this.table = made("table");
    this.figure = made("figure", { className: onPick ? "result" : "" }, caption);
    if (!isWhole) this.figure.append((this.map = this.heatMap()));
    this.figure.append(this.table);
    this.draw();
  }

  heatMap() {
    const { rows, columns } = this.array;
    const map = made("canvas", { width: columns, height: rows });
    this.frame = made("i");
    const holder = made("div", { className: "map" }, map, this.frame);
    holder.style.width = `${Math.min(Math.max(columns * 12, 100), 260)}px`;
    holder.style.height = `${Math.min(Math.max(rows * 6, 24), 130)}px`;
    const cellAt = ({ clientX, clientY }) => {
      const box = map.getBoundingClientRect();
      const within = (share, count) => Math.max(0, Math.min(count - 1, Math.floor(share * count)));
      const row = within((clientY - box.top) / box.height, rows);
      return this.array.placeOf(row, within((clientX - box.left) / box.width, columns));
    };
    map.onmousemove = (event) => (map.title = this.describe(cellAt(event)));
    map.onclick = (event) => this.click(cellAt(event));
    return holder;
  }

  describe(place) {
    return `${nameOf(this.symbol, place, this.array.shape)} = ${numeral(this.array.at(place), 6)}`;
  }

  click(place) {
    this.centreOn(place);
    this.onPick ? this.onPick(place) : this.draw();
  }

  centreOn(place) {
    const [row, column] = this.array.cellOf(place).map(Math.floor);
    const start = (at, shown, all) => Math.max(0, Math.min(all - shown, at - (shown >> 1)));
    this.top = start(row, this.rows, this.array.rows);
    this.left = start(column, this.columns, this.array.columns);
  }

  mark(places) {
    this.marked = places;
    if (places.size) this.centreOn(places.values().next().value);
    this.draw();
  }

  draw() {
    const { array, top, left } = this;
    const range = (start, length) => Array.from({ length }, (_, i) => start + i);
    const columns = range(left, this.columns);
    const row = (heading, cells) => made("tr", {}, made("th", {}, heading), ...cells);
    const rows = range(top, this.rows).map((r) => {
      const index = indexAt(array.placeOf(r, 0), array.shape);
      const heading = (index.length > 1 ? index.slice(0, -1) : index).join(",");
      return row(heading, columns.map((c) => this.cell(array.placeOf(r, c))));
    });
    const headings = columns.map((c) => made("th", {}, c * array.across));
    this.table.replaceChildren(...(array.shape.length > 1 ? [row("", headings)] : []), ...rows);
    if (this.map) this.paint();
  }

  cell(place) {
    const number = this.array.at(place);
    const cell = made("td", { title: this.describe(place) }, numeral(number, 4));
    cell.style.background = `rgb(${colourOf(number, this.largest)})`;
    cell.classList.toggle("marked", this.marked.has(place));
    cell.onclick = () => this.click(place);
    return cell;
  }

  paint() {
    const { rows, columns, numbers } = this.array;
    const image = new ImageData(columns, rows);
    numbers.forEach((number, i) => image.data.set([...colourOf(number, this.largest), 255], 4 * i));
    for (const place of this.marked) {
      const [row, column] = this.array.cellOf(place).map(Math.floor);
      image.data.set([40, 40, 40], 4 * (row * columns + column));
    }
    this.map.firstChild.getContext("2d").putImageData(image, 0, 0);
    const share = (part, whole) => `${(100 * part) / whole}%`;
    Object.assign(this.frame.style, {
      top: share(this.top, rows),
      height: share(this.rows, rows),
      left: share(this.left, columns),
      width: share(this.columns, columns),
    });
  }
}
