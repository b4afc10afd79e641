// Playback of the sprite sheets that the server renders.
"use strict";

const EPISODE_FRAME_MS = 80;
const FINAL_FRAME_REPEATS = 8;

// Plays both clips of a pair on one clock. The shorter clip holds its last frame.
const pairPlayer = {
  pair: null,
  startTime: 0,
  pausedFrameIndex: null,

  get frameCount() {
    return this.pair ? Math.max(...Object.values(this.pair.frames)) : 0;
  },

  get frameIndex() {
    const elapsedFrames = (performance.now() - this.startTime) / (1000 * this.pair.frame_seconds);
    return this.pausedFrameIndex ?? Math.floor(elapsedFrames) % this.frameCount;
  },

  loadPair(pair) {
    this.pair = pair;
    getElement("player").hidden = this.frameCount < 2;
    getElement("frame-slider").max = this.frameCount - 1;
    if (!pair) return;
    const { width, height } = pair.images.left;
    getElement("pair").style.setProperty("--aspect-ratio", (width * pair.frames.left) / height);
    this.playFromFrame(0);
  },

  playFromFrame(frameIndex) {
    this.startTime = performance.now() - 1000 * this.pair.frame_seconds * frameIndex;
    this.pausedFrameIndex = null;
    this.renderFrame();
  },

  togglePause() {
    if (this.pausedFrameIndex === null) this.pausedFrameIndex = this.frameIndex;
    else this.playFromFrame(this.pausedFrameIndex);
  },

  renderFrame() {
    if (!this.pair) return;
    const { id, frames, images } = this.pair;
    const frameIndex = this.frameIndex;
    const isPlaying = this.pausedFrameIndex === null;
    getElement("frame-slider").value = frameIndex;
    getElement("pause").lastElementChild.textContent = isPlaying ? "Pause" : "Play";
    for (const [name, spriteSheet] of Object.entries(images)) {
      drawSprite(getElement(`${name}-canvas`), id, spriteSheet, frames[name], frameIndex);
    }
  },
};

// Loops the agent's latest episode on a separate clock, and holds its last frame.
const episodePlayer = {
  episode: null,

  renderFrame() {
    if (!this.episode) return;
    const { id, frames, images } = this.episode;
    const loopLength = frames.attempt + FINAL_FRAME_REPEATS;
    const frameIndex = Math.floor(performance.now() / EPISODE_FRAME_MS) % loopLength;
    const canvas = getElement("episode").lastElementChild;
    drawSprite(canvas, id, images.attempt, frames.attempt, frameIndex);
  },
};

function drawSprite(canvas, id, spriteSheet, frameCount, frameIndex) {
  const clampedIndex = Math.min(frameIndex, frameCount - 1);
  const frameKey = `${id}/${clampedIndex}`;
  if (canvas.dataset.frameKey === frameKey) return;
  canvas.dataset.frameKey = frameKey;
  canvas.width = spriteSheet.width;
  canvas.height = spriteSheet.height / frameCount;
  canvas.getContext("2d").drawImage(spriteSheet, 0, -clampedIndex * canvas.height);
}

function runAnimationLoop() {
  pairPlayer.renderFrame();
  episodePlayer.renderFrame();
  requestAnimationFrame(runAnimationLoop);
}

getElement("pause").addEventListener("click", () => pairPlayer.togglePause());
getElement("replay").addEventListener("click", () => pairPlayer.playFromFrame(0));
getElement("frame-slider").addEventListener("input", (event) => {
  pairPlayer.pausedFrameIndex = Number(event.target.value);
});
runAnimationLoop();
