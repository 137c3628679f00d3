// Gives each visible text whose contrast with what lies behind it is under 4.5:1, as WCAG 2 measures it.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []);
  return [...document.querySelectorAll("body *")].flatMap((element) => {
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    if (!(hasText || element.placeholder) || !element.checkVisibility()) return [];
    const style = getComputedStyle(element, element.placeholder ? "::placeholder" : null);
    const box = element.closest(".box")?.querySelector("rect"), ground = [...behind(element), ...(box ? [getComputedStyle(box).fill] : [])];
    const pair = [luminance(ground), luminance([...ground, element instanceof SVGElement ? style.fill : style.color])];
    const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
    return ratio < 4.5 ? [`${element.textContent || element.placeholder}: ${ratio.toFixed(1)}`] : [];
  });
}
